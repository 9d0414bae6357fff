"""Tepin."""
