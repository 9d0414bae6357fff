"""The jobs behind the public functions. Import those from `tepin`."""
