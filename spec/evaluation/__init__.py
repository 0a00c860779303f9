"""Runs an operator's formulas on one call."""
