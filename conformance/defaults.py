"""The default settings. Help texts quote them, so this imports nothing."""

CASES = 500
"""For each operator and dtype: enough to reach every coverage goal within a few seconds."""
CASES_BEFORE_BENCH = 30
SEED = 1
TIMEOUT = 30
"""Seconds for one call."""
BUDGET = 60
"""Backend seconds for one operator and dtype."""
FUZZ_TIME = "10m"
