"""Runs the findings of a stored report again."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path

from convspec.backends.identity import is_installed
from convspec.backends.loading import is_built_in, is_file_name
from convspec.conformance.judging.outcome import tries_needed, until_it_fails
from convspec.conformance.judging.runner import LEAVES_AUTODIFF, OutOfDomainError, Subject
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.report.merging import combined, read_report
from convspec.conformance.report.model import Finding, Report, Result
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.triage.findings import finding_of
from convspec.conformance.triage.reproducer import Scene, plain_script, tested_script
from convspec.conformance.worker.in_process import InProcess
from convspec.conformance.worker.worker import Worker
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, select


def replay(
    report: Report | PathLike,
    backend: PathLike | None = None,
    *,
    in_process: bool = False,
    timeout: float = 30,
    budget: float | str = 60,
    spec: PathLike | Iterable[PathLike] = (),
) -> Report:
    """Reruns each finding on the backend that had it, or on `backend`. The new report holds those that still fail."""
    return run_replay(report, backend, Settings.of({"timeout": timeout, "budget": budget, "spec": spec}), in_process)


def run_replay(report: Report | PathLike, backend: PathLike | None, settings: Settings, in_process: bool) -> Report:
    """The backends in the settings are not run, but the report may name them."""
    old = report if isinstance(report, Report) else read_report(str(report))
    chosen = None if backend is None else Settings.from_python((backend,), {}).backends[0]
    specs = list(settings.spec or old.specs)
    catalog, new = checked_catalog(specs), Report(command="replay", seed=old.seed, strict=old.strict, specs=specs)
    work: dict[str, list[tuple[Finding, int]]] = {}
    for result in old.results:
        name = chosen or result.backend
        for finding in result.findings:
            select(catalog, [finding.case.op])
            # One backend's excuse is not another's.
            finding = finding if name == result.backend else finding.model_copy(update={"known": None})
            work.setdefault(name, []).append((finding, tries_needed(finding.repeats, finding.count, result.cases)))
    for name in work if not (chosen or old.is_own) else ():
        if not _may_import(name, settings.backends):
            raise ConvspecError(
                f"the report names the backend {name!r}, which is not built in, in the settings, or a file under "
                "the current folder. If you trust it, name it after the report"
            )
    for name, findings in work.items():
        with _loaded(name, catalog, settings.timeout, in_process) as subject:
            new.backends.append(subject.info())
            new.results += [_rerun(subject, finding, tries, settings.budget) for finding, tries in findings]
    if doubts := [reason for result in new.results for reason in result.declined_reasons]:
        new.incomplete = f"{len(doubts)} of the {len(new.results)} findings could not be cleared: {doubts[0]}"
    elif any(timing.is_failure for timing in old.timings):
        new.incomplete = "a failure on a workload is too large to store; run `convspec bench` again"
    elif not work and old.problem:
        new.incomplete = f"the report has no findings, and no verdict either: {old.problem}"
    new.results = combined(new.results)
    return new.as_own()


def _may_import(name: str, configured: Collection[str]) -> bool:
    """Importing runs code, so a report from elsewhere must not choose what is imported."""
    if not is_file_name(name):
        is_listed = name in configured or name in entry_points(group="convspec.backends").names
        return is_built_in(name) or is_listed or _is_module_here(name)
    path, here = Path(name).expanduser().resolve(), Path.cwd().resolve()
    is_here = path.is_relative_to(here) and not is_installed(path.relative_to(here))
    return is_here or path in {Path(other).expanduser().resolve() for other in configured}


def _is_module_here(name: str) -> bool:
    """A worker looks in the current folder last, so a module of that name anywhere else would be found first."""
    package = name.partition(".")[0]
    if not package.isidentifier() or package in sys.builtin_module_names:
        return False
    found = PathFinder.find_spec(package, [*sys.path, str(Path.cwd())])
    places = [found.origin] if found and found.origin else list((found and found.submodule_search_locations) or ())
    return bool(places) and all(_may_import(f"{place}/", ()) for place in places)


@contextmanager
def _loaded(name: str, catalog: Catalog, timeout: float, in_process: bool) -> Iterator[Subject]:
    if in_process:
        yield Subject(InProcess(name, catalog), catalog)
    else:
        with closing(Worker(name, catalog, timeout)) as worker:
            yield Subject(worker, catalog)


def _rerun(subject: Subject, old: Finding, tries: int, budget: float) -> Result:
    result = Result(backend=subject.name, op=old.case.op, dtype=old.case.dtype, status="pass", cases=1)
    is_debugged = isinstance(subject.worker, InProcess)
    subject.differentiated = {(result.op, result.dtype)} if LEAVES_AUTODIFF in old.message else set()
    try:
        case, earlier = subject.restore(old.case), subject.restore_calls(old.earlier)
        subject.repeat(earlier)
        # Under a debugger, each further try would stop at the same breakpoint.
        tries = 1 if is_debugged and old.repeats else tries
        trial, doubt = until_it_fails(partial(subject.run, case), old.tensor, tries, budget)
        if not (trial.failures or old.repeats or old.reproduced or old.known):
            doubt = "it never failed twice, so passing now shows nothing; run the check again"
        if doubt:
            raise OutOfDomainError(doubt)
    except OutOfDomainError as error:
        result.status, result.cases, result.declined, result.declined_reasons = "unsupported", 0, 1, {str(error): 1}
        return result
    # If the same failure is back, the case's other failures have findings of their own.
    same = [failure for failure in trial.failures if failure.signature == (old.kind, old.tensor)]
    for failure in same or trial.failures:
        scene = Scene(case, failure, earlier, 1 if old.repeats else tries)
        is_shown = not (is_debugged or (same and old.known))
        finding = finding_of(
            subject, scene, tested_script(subject, scene, budget) if is_shown else plain_script(subject, scene)
        )
        if same:
            finding.known, finding.when, finding.repeats = old.known, old.when, old.repeats
        result.findings.append(finding)
        result.status = "fail" if finding.known is None else "known"
    return result
