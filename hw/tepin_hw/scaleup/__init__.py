"""The scale-up port: packets to and from Ethernet frames."""
