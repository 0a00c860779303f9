"""Known failures: faults that are reported but do not fail the run."""
