"""Read files into pandas data frames, and write data frames to files. `formats` is the entry point."""
