"""Checks a spec against itself."""
