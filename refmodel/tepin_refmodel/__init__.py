"""Plain numpy models of each IP, to be checked against the spec by eye. They keep no time.

A module has its IP's name, except that the L1's model is the flat `memory`. The whole chip is compared with
`fsim` instead. Only `mx.quantize` is public.
"""
