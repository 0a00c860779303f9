"""The process that a backend runs in, and the checker's handle on it."""
