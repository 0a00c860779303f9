"""Loading backends, moving arrays to and from them, and the built-in ones."""
