"""Generating cases, running backends on them, and judging the results."""
