"""Operators, as their YAML files describe them."""
