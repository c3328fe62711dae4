"""The public calls, which join files to the rest."""
