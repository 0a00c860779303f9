"""Many cases on many backends."""
