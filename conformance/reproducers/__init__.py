"""Scripts that show a failure without convspec."""
