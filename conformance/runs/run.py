"""The loaded backends of a run, and the units of work that they make."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from convspec.conformance.judging.runner import Subject
from convspec.conformance.known.entries import KnownFailure, built_in_file, read_known_failures
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.report.model import Report, Result
from convspec.conformance.runs.backend_run import Tally
from convspec.conformance.runs.unit import Round
from convspec.conformance.settings import Settings
from convspec.conformance.worker.worker import Worker
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import built_in, select
from convspec.spec.numerics.precision import PRECISIONS, dtype_names

_DEFAULT_BACKENDS = (("numpy",), ("cupy",), ("torch:cuda", "torch"))
"""Of each group, the first that this machine can run."""


class Unit(NamedTuple):
    """The smallest piece of a run. Its verdict does not depend on what else the run holds."""

    op: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.op} {self.dtype}"


class Lineup:
    """Making one finds the mistakes in the settings; `loaded` then starts the backends."""

    def __init__(self, settings: Settings, is_timed: bool = False) -> None:
        self.settings, self.catalog = settings, checked_catalog(settings.spec)
        self._named = select(self.catalog, settings.ops)
        self._dtypes = dtype_names(settings.dtypes)
        self._is_timed = is_timed
        if settings.known:
            read_known_failures(settings.known, self.catalog, set())
        self.subjects: dict[Subject, list[KnownFailure]] = {}
        self._unavailable: dict[str, str] = {}

    @contextmanager
    def loaded(self) -> Iterator["Lineup"]:
        with ExitStack() as workers:
            for choices in [(name,) for name in self.settings.backends] or _DEFAULT_BACKENDS:
                self._add_backend(choices, workers)
            yield self

    def _add_backend(self, choices: Sequence[str], workers: ExitStack) -> None:
        for name in choices:
            try:
                worker = Worker(name, self.catalog, self.settings.timeout, self.settings.jobs, self._is_timed)
                subject = Subject(workers.enter_context(closing(worker)), self.catalog)
            except ConvspecError as error:
                if self.settings.backends:
                    raise
                self._unavailable[name] = str(error).removeprefix(f"{name}: ")
                continue
            # torch:cuda:1 also goes by torch:cuda and torch.
            aliases = {":".join((name if name != "torch" else "torch:cpu").split(":")[:parts]) for parts in (1, 2, 3)}
            if self.settings.known:
                self.subjects[subject] = read_known_failures(self.settings.known, self.catalog, aliases)
            else:
                path = built_in_file(name)
                self.subjects[subject] = read_known_failures(path, built_in(), aliases) if path else []
            return

    def blank_report(self) -> Report:
        settings = self.settings
        return Report(
            seed=settings.seed,
            requested_cases=settings.cases,
            requested_ops=[operator.name for operator in self._named],
            requested_dtypes=self._dtypes,
            has_default_backends=not settings.backends,
            strict=settings.strict,
            specs=list(settings.spec),
            shards=[settings.shard] if settings.shard else [],
            split=self._split() if settings.shard and self.subjects else "",
            backends=[subject.info() for subject in self.subjects],
            unavailable=self._unavailable,
        ).as_own()

    def _split(self) -> str:
        """Shards make up one run only if they split the same units, and judge them by the same specs."""
        units = self._all_units()
        own_specs = [
            self.catalog[op].spec.model_dump_json() for op, _ in units if self.catalog[op] is not built_in().get(op)
        ]
        return sha256("".join([str(units), *own_specs]).encode()).hexdigest()[:12]

    def units(self) -> list[Unit]:
        """Those of this shard."""
        number, count = self.settings.shard or (1, 1)
        return self._all_units()[number - 1 :: count]

    def _all_units(self) -> list[Unit]:
        names = [operator.name for operator in self._named]
        names = names or [name for name in self.catalog if any(name in subject.domains for subject in self.subjects)]
        dtypes = set(self._dtypes) or {dtype for subject in self.subjects for dtype in subject.description.dtypes}
        if self.settings.prefers_float32 and not self._dtypes and "float32" in dtypes:
            dtypes = {"float32"}
        return [Unit(name, dtype) for name in names for dtype in PRECISIONS if dtype in dtypes]

    def open(self, unit: Unit) -> Round:
        tallies, lacking = [], []
        for subject, known in self.subjects.items():
            has_operator, has_dtype = unit.op in subject.domains, unit.dtype in subject.description.dtypes
            if has_operator and has_dtype:
                operator, settings = self.catalog[unit.op], self.settings
                tallies.append(Tally(subject, operator, unit.dtype, settings.cases, known, settings.budget))
            elif (has_operator or self._named) and (has_dtype or self._dtypes):
                reason = f"{unit.dtype}: not in DTYPES" if has_operator else "there is no such function"
                lacking.append(
                    Result(
                        backend=subject.name, op=unit.op, dtype=unit.dtype, status="unsupported", not_exercised=[reason]
                    )
                )
        return Round(tallies, lacking, self.settings.seed, self.settings.strict)


def one_thread() -> threadpool_limits:
    """The spec's small matrix products gain nothing from threads, which would compete with the backend's."""
    return threadpool_limits(1)
