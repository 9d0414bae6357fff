"""The functional simulator: flat memory and program order."""
