"""Cases that Hypothesis chooses: the search of `fuzz`, and the `cases` strategy."""
