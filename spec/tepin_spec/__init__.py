"""Configuration, encodings and file formats: all that the three implementations share."""
