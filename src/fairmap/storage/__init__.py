"""Save and load map files, upgrade those of older format versions, and export maps as SQL."""
