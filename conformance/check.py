"""Checks backends against the spec."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from threadpoolctl import threadpool_limits

from convspec.conformance.known import read_known_failures
from convspec.conformance.lint import checked_catalog
from convspec.conformance.report import Report
from convspec.conformance.run import PathLike, Progress, Run
from convspec.spec.catalog import select
from convspec.spec.errors import ConvspecError
from convspec.spec.precision import precision_named

_DEFAULT_BACKENDS = (("numpy",), ("cupy",), ("torch:cuda", "torch"))
"""Of each group, the first that this machine can run."""
_LONGEST_TIMEOUT = 86_400


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the results so far in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


def check(
    *backends: PathLike | Sequence[PathLike],
    ops: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    cases: int = 300,
    seed: int = 1,
    timeout: float = 30,
    known: PathLike | None = None,
    spec: PathLike | Iterable[PathLike] = (),
    strict: bool = False,
    bench: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Runs generated cases on each backend, as `convspec check` does, and returns the report.

    A backend is a path, a module name, an entry point or a built-in name. A wrong kernel shows in the report;
    a mistake in a backend file or an option raises ConvspecError.
    """
    if cases < 1:
        raise ConvspecError(f"cases must be at least 1, not {cases}")
    if not (math.isfinite(timeout) and 0 < timeout <= _LONGEST_TIMEOUT):
        raise ConvspecError(f"timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout}")
    catalog = checked_catalog([spec] if isinstance(spec, str | os.PathLike) else spec)
    operators = select(catalog, [ops] if isinstance(ops, str) else ops)
    wanted_dtypes = {precision_named(name).name for name in ([dtypes] if isinstance(dtypes, str) else dtypes)}
    groups = [[item] if isinstance(item, str | os.PathLike) else item for item in backends]
    names = dict.fromkeys(os.fspath(name) for group in groups for name in group)
    if known is not None:
        read_known_failures(Path(known), catalog, set())  # Its mistakes should not wait for a framework to load.

    report = Report(
        seed=seed, requested_cases=cases, strict=strict, requested_ops=[operator.name for operator in operators]
    )
    try:
        # The spec's small matrix products gain nothing from threads, which would compete with the backend's.
        with ExitStack() as workers, threadpool_limits(1):
            run = Run(report, catalog, bench, progress or (lambda label, done: None))
            for choices in [(name,) for name in names] or _DEFAULT_BACKENDS:
                run.add_backend(choices, workers, timeout, known, is_optional=not names)
            run.run(operators, wanted_dtypes)
    except KeyboardInterrupt:
        report.interrupted = True
        raise Interrupted(report) from None
    return report
