"""The general network within a chip: routers and a switch."""
