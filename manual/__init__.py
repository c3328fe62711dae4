"""The code that builds the manual. It is not part of the installed package."""
