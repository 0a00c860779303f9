"""Lets one test's check reuse the launcher of an earlier one, with its imports done.

Importing PyTorch takes longer than most checks here. Every test still gets fresh worker processes,
and those that run the command line start everything from cold, as a user's run does.
"""

import os
from collections import namedtuple
from pathlib import Path

from convspec.conformance.worker.processes import Processes

# A launcher that has imported PyTorch holds some 400 MB, so only one of those is kept.
_MOST_IDLE_WITHOUT_TORCH = 3
_Key = namedtuple("_Key", "process folder inherited environment has_torch")
_idle = []


def _key(backend, environment):
    """All that a launcher inherits, and the slow import that it is for."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    source = Path(backend).read_bytes() if Path(backend).is_file() else os.fsencode(backend)
    return _Key(os.getpid(), Path.cwd(), inherited, dict(environment), b"torch" in source)


class _Reusable(Processes):
    def spawn(self, warm_imports):
        # A user's backend has its imports done only from its second process on.
        usual = ["convspec.backends.numpy", "scipy.sparse", *["torch"] * self.key.has_torch]
        super().spawn(warm_imports and [*warm_imports, *usual])

    def close(self):
        self.stop()
        self.output.clear()
        _idle.append(self)
        alike = [each for each in _idle if each.key.has_torch == self.key.has_torch]
        if len(alike) > (1 if self.key.has_torch else _MOST_IDLE_WITHOUT_TORCH):
            alike[0].discard()

    def discard(self):
        _idle.remove(self)
        super().close()


def discard_those_with_torch():
    for processes in [each for each in _idle if each.key.has_torch]:
        processes.discard()


def reused_processes(backend, environment):
    key = _key(backend, environment)
    for processes in _idle:
        if processes.key == key:
            _idle.remove(processes)
            processes._backend = backend
            return processes
    processes = _Reusable(backend, environment)
    processes.key = key
    return processes
