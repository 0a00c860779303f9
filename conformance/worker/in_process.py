"""Calls a backend in the checker's own process, where a debugger or sanitizer can see it."""

import sys
from collections.abc import Callable
from math import inf
from pathlib import Path

from convspec.backends.loading import Backend, Description
from convspec.conformance.worker.memory import InputMemory
from convspec.conformance.worker.protocol import Message, Reply, Request
from convspec.conformance.worker.server import answer
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, families_of


class InProcess:
    """A crash ends the process, and a hang is waited for."""

    timeout = inf
    setup_seconds = 0.0
    start_up_seconds = 0.0
    longest_start = 0.0
    history = ()

    def __init__(self, backend: str, catalog: Catalog) -> None:
        self.backend = backend
        self._families = families_of(catalog)
        sys.path.append(str(Path.cwd()))

    def start(self) -> Description:
        try:
            self._loaded = Backend(self.backend)
            self._memory = InputMemory(self._loaded.arrays)
            return self._loaded.describe(self._families)
        except ConvspecError as error:
            raise ConvspecError(f"{self.backend}: {error}") from None

    def call(
        self,
        message: Message,
        timeout: float | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Reply:
        reply = answer(self._loaded, self._memory, message, in_process=True)
        if reply.kind == "mistake":
            raise ConvspecError(f"{self.backend}: {reply.detail}")
        return reply

    def reset(self, simplest: Request | None = None) -> None:
        pass

    def stop(self) -> None:
        pass
