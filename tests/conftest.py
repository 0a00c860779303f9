import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from launchers import discard_those_with_torch, reused_processes

from convspec import check
from convspec.conformance.runs.attempts import Attempts
from convspec.conformance.timing import workloads

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The tests run side by side, and idle BLAS threads spin on the other tests' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

PRELUDE = """\
import os, sys, time
import numpy as np
import convspec.backends.numpy as right
"""


def pytest_collection_finish():
    # All that has been imported stays, so collections need not walk it again and again.
    gc.freeze()


@pytest.fixture(autouse=True)
def _with_reused_launchers(monkeypatch):
    monkeypatch.setattr("convspec.conformance.worker.worker.Processes", reused_processes)


@pytest.fixture(autouse=True, scope="module")
def _with_memory_given_back():
    yield
    discard_those_with_torch()
    # The latest workload's tensors are kept for the next backend.
    workloads._data.cache_clear()
    gc.collect()
    # glibc keeps what has been freed. Other allocators have no such call.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


@pytest.fixture
def backend(tmp_path):
    """Writes a backend file in which `right` is the NumPy backend."""
    numbers = count()

    def write(source):
        path = tmp_path / f"backend{next(numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return str(path)

    return write


@pytest.fixture
def exit_code_of():
    """The exit code of a check without triage, which is slow and cannot change it."""

    def run(*arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Attempts, "investigate", lambda *_: None)
            return check(*arguments, **options).exit_code

    return run


@pytest.fixture
def command():
    return str(Path(sys.executable).with_name("convspec"))


@pytest.fixture
def cli(command, tmp_path):
    def run(*arguments):
        return subprocess.run(
            [command, *map(str, arguments)], capture_output=True, text=True, cwd=tmp_path
        )

    return run


@pytest.fixture
def run_script(tmp_path):
    def run(finding):
        return subprocess.run(
            [sys.executable, "-"],
            input=finding.script,
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )

    return run
