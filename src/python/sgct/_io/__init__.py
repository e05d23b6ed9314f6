"""Model files: the container, one reader per format version, and the checks after loading."""
