"""Operator definitions, the formula language and its evaluator."""
