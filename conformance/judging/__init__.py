"""One case on one backend: making its calls and judging the replies."""
