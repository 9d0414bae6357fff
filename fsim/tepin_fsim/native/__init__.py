"""The code that Numba compiles: the scalar core and checks of both modes, and rtl mode's arithmetic."""
