"""What a test case is, and how a valid one is built."""
