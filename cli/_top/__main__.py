"""`python -m convspec`, for running under pdb or a sanitizer."""

from convspec.cli.main import app

app(prog_name="convspec")
