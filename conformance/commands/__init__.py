"""What the command line, pytest and Python call."""
