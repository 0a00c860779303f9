"""A run: its settings, its loaded backends, and the units of work that they make."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from convspec.conformance.judging.capabilities import Capabilities
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.entries import KnownFailure
from convspec.conformance.known.reading import built_in_file, read_known_failures
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.report.model import BackendInfo, Command, Report
from convspec.conformance.settings import Settings
from convspec.conformance.worker.worker import Worker
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, built_in, select
from convspec.spec.numerics.precision import PRECISIONS, dtype_names

# Of each group, the first that this machine can run.
_DEFAULT_BACKENDS = (("numpy",), ("cupy",), ("torch:cuda", "torch"))
# Hexadecimal digits: plenty to tell one run's shards from another's.
_SPLIT_DIGEST_LENGTH = 12


class Unit(NamedTuple):
    """The smallest piece of a run. Its verdict does not depend on what else the run holds."""

    op: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.op} {self.dtype}"


class LoadedBackend(NamedTuple):
    runner: Runner
    known: Sequence[KnownFailure]

    @property
    def capabilities(self) -> Capabilities:
        return self.runner.backend

    @property
    def name(self) -> str:
        return self.capabilities.name


@dataclass(frozen=True)
class Run:
    command: Command
    settings: Settings
    catalog: Catalog
    named_ops: Sequence[str]
    named_dtypes: Sequence[str]
    """Both are empty if the settings leave the choice to the backends."""
    backends: Sequence[LoadedBackend] = ()
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """The default backends that this machine cannot run, and why."""

    @classmethod
    def of(cls, command: Command, settings: Settings) -> "Run":
        """Finds the mistakes in the settings. It has no backends until it is `loaded`."""
        catalog = checked_catalog(settings.spec)
        ops = [operator.name for operator in select(catalog, settings.ops)]
        dtypes = dtype_names(settings.dtypes)
        if settings.known:
            read_known_failures(settings.known, catalog, ())
        return cls(command, settings, catalog, ops, dtypes)

    @contextmanager
    def loaded(self, is_timed: bool = False) -> Iterator["Run"]:
        settings = self.settings
        backends = []
        unavailable = {}
        with ExitStack() as workers:
            for choices in [(name,) for name in settings.backends] or _DEFAULT_BACKENDS:
                for name in choices:
                    worker = Worker(name, self.catalog, settings.timeout, settings.jobs, is_timed)
                    workers.callback(worker.close)
                    try:
                        runner = Runner.started(worker, self.catalog)
                    except ConvspecError as error:
                        if settings.backends:
                            raise
                        unavailable[name] = str(error).removeprefix(f"{name}: ")
                    else:
                        backends.append(LoadedBackend(runner, self._known_failures(name)))
                        break
            yield replace(self, backends=backends, unavailable=unavailable)

    def _known_failures(self, backend: str) -> list[KnownFailure]:
        # torch:cuda:1 also goes by torch:cuda and torch.
        parts = ("torch:cpu" if backend == "torch" else backend).split(":")
        names = {":".join(parts[:count]) for count in range(1, len(parts) + 1)}
        if self.settings.known:
            return read_known_failures(self.settings.known, self.catalog, names)
        path = built_in_file(backend)
        return read_known_failures(path, built_in(), names) if path else []

    def units(self) -> list[Unit]:
        """Those of this shard."""
        number, count = self.settings.shard or (1, 1)
        return self._all_units()[number - 1 :: count]

    def _all_units(self) -> list[Unit]:
        backends = [backend.capabilities for backend in self.backends]
        defined = {op for backend in backends for op in backend.domains}
        ops = self.named_ops or [op for op in self.catalog if op in defined]
        declared = [dtype for backend in backends for dtype in backend.description.dtypes]
        if self.command == "bench" and "float32" in declared:
            # Timing every workload in every dtype would take very long.
            declared = ["float32"]
        dtypes = [dtype for dtype in PRECISIONS if dtype in (self.named_dtypes or declared)]
        return [Unit(op, dtype) for op in ops for dtype in dtypes]

    def report(self) -> Report:
        """With no results yet."""
        settings = self.settings
        return Report(
            command=self.command,
            seed=settings.seed,
            requested_cases=settings.cases,
            requested_ops=list(self.named_ops),
            requested_dtypes=list(self.named_dtypes),
            has_default_backends=not settings.backends,
            strict=settings.strict,
            huge=settings.huge,
            specs=list(settings.spec),
            shards=[settings.shard] if settings.shard else [],
            split=self._split_digest() if settings.shard and self.backends else "",
            backends=[BackendInfo.of(backend.capabilities) for backend in self.backends],
            unavailable=dict(self.unavailable),
        ).as_own()

    def _split_digest(self) -> str:
        """Shards make up one run only if they split the same units, judged by the same specs."""
        units = self._all_units()
        operators = (self.catalog[unit.op] for unit in units)
        own = [each for each in operators if each is not built_in().get(each.name)]
        text = str(units) + "".join(each.spec.model_dump_json() for each in own)
        return sha256(text.encode()).hexdigest()[:_SPLIT_DIGEST_LENGTH]


def one_thread() -> threadpool_limits:
    """The spec's small matrix products gain nothing from threads, and the backend needs them."""
    return threadpool_limits(1)
