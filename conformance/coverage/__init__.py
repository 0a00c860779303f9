"""What a run should reach, and what it has reached."""
