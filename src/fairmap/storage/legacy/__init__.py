"""Code for applying objects that occur only in older map files. It is imported only when such a file is read."""
