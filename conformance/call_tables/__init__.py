"""Thousands of calls at once, for the searches that plan large cases and diagnose faults."""
