"""`python -m tepin` is `tepin`."""

from .cli import main

main()
