"""Plain numpy models of each IP, to be checked against the spec by eye."""
