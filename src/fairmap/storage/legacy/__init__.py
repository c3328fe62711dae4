"""Code for applying objects that occur only in older map files."""
