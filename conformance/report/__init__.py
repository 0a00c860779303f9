"""What a run found, and the tables and words that every format shares."""
