"""How fast a backend is on an operator's workloads."""
