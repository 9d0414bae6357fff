"""The host port and its registers."""
