"""Reference pages, figures and starter code, made from the spec files alone."""
