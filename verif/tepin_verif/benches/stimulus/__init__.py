"""Random and directed stimulus. It needs no simulator, so other tests can use it too."""
