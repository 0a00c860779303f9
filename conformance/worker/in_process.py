"""Calls a backend in the checker's own process, where a debugger or sanitizer can see it."""

import sys
from collections import deque
from collections.abc import Callable
from math import inf
from pathlib import Path

from convspec.backends.loading import Backend, Description
from convspec.conformance.worker.memory import Inputs
from convspec.conformance.worker.protocol import Message, Reply, Request
from convspec.conformance.worker.server import answer
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, families_of


class InProcess:
    """A crash ends the process, and a hang is waited for."""

    timeout = inf
    setup_seconds = start_up_seconds = longest_start = 0.0

    def __init__(self, backend: str, catalog: Catalog) -> None:
        self.backend, self._families, self.history = backend, families_of(catalog), deque[Request]()
        sys.path.append(str(Path.cwd()))

    def start(self) -> Description:
        try:
            self._loaded = Backend(self.backend)
            self._inputs = Inputs(self._loaded.arrays)
            return self._loaded.describe(self._families)
        except ConvspecError as error:
            raise ConvspecError(f"{self.backend}: {error}") from None

    def call(self, request: Message, timeout: float | None = None, meanwhile: Callable[[], object] = object) -> Reply:
        reply = answer(self._loaded, self._inputs, request, in_process=True)
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        return reply

    def reset(self, simplest: Request | None = None) -> None:
        pass

    def stop(self) -> int:
        return 0
