"""Arrays of numbers that carry a bound on a correct kernel's rounding error."""
