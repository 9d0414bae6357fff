"""The chip in Amaranth, and its emission as Verilog."""
