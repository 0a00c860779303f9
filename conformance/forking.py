"""Forking from a process that has other threads."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def beside_threads() -> Iterator[None]:
    """Python warns of every such fork. Where warnings are errors, it raises with the child alive.

    The threads are BLAS's, a progress bar's or pytest-xdist's. BLAS starts its own afresh after a
    fork, and our children use nothing that the others lock.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        yield
