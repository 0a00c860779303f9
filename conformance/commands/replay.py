"""`replay`: runs the findings of a stored report again."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

from convspec.backends.identity import is_installed
from convspec.backends.loading import is_built_in, is_file_name
from convspec.conformance import defaults
from convspec.conformance.judging.capabilities import Capabilities, read_capabilities
from convspec.conformance.judging.replies import LEAVES_AUTODIFF
from convspec.conformance.judging.requests import OutOfDomainError, restored_case, restored_requests
from convspec.conformance.judging.runner import Runner
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import BackendInfo, Finding, Report, Result, Status
from convspec.conformance.report.reading import read_report
from convspec.conformance.reproducers.testing import Reproduction, plain_script, tested_script
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.triage.findings import finding_of
from convspec.conformance.triage.reruns import tries_needed, until_it_fails
from convspec.conformance.worker.in_process import InProcess
from convspec.conformance.worker.worker import Caller, Worker
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import Catalog, select


class _Stored(NamedTuple):
    finding: Finding
    tries: int
    """How many passes in a row show that it is gone."""


def replay(
    report: Report | PathLike,
    backend: PathLike | None = None,
    *,
    in_process: bool = False,
    timeout: float = defaults.TIMEOUT,
    budget: float | str = defaults.BUDGET,
    spec: PathLike | Iterable[PathLike] = (),
) -> Report:
    """Reruns each finding on its backend, or on `backend`. The new report has a result for each."""
    settings = Settings.of({"timeout": timeout, "budget": budget, "spec": spec})
    return run_replay(report, backend, settings, in_process)


def run_replay(
    report: Report | PathLike, backend: PathLike | None, settings: Settings, in_process: bool
) -> Report:
    """The backends in the settings are not run, but the report may name them."""
    old = report if isinstance(report, Report) else read_report(str(report))
    chosen = None if backend is None else Settings.from_python((backend,), {}).backends[0]
    specs = list(settings.spec or old.specs)
    catalog = checked_catalog(specs)
    findings = _findings_by_backend(old, chosen, catalog)
    if not (chosen or old.is_own):
        for name in findings:
            _refuse_unless_trusted(name, settings.backends)
    new = Report(command="replay", seed=old.seed, strict=old.strict, specs=specs)
    for name, stored in findings.items():
        with _caller(name, catalog, settings.timeout, in_process) as worker:
            capabilities = read_capabilities(name, worker.start(), catalog)
            new.backends.append(BackendInfo.of(capabilities))
            new.results += [_rerun(worker, capabilities, each, settings.budget) for each in stored]
    new.incomplete = _why_incomplete(old, new.results)
    return joined([new]).as_own()


def _findings_by_backend(
    report: Report, chosen: str | None, catalog: Catalog
) -> dict[str, list[_Stored]]:
    findings: dict[str, list[_Stored]] = {}
    for result in report.results:
        name = chosen or result.backend
        for finding in result.findings:
            select(catalog, [finding.case.op])  # It raises if the operator is unknown.
            if name != result.backend:
                # One backend's excuse is not another's.
                finding = finding.model_copy(update={"known": None})
            tries = tries_needed(finding.repeats, finding.count, result.cases)
            findings.setdefault(name, []).append(_Stored(finding, tries))
    return findings


def _why_incomplete(old: Report, results: Sequence[Result]) -> str | None:
    if reasons := [reason for result in results for reason in result.declined_reasons]:
        return f"{len(reasons)} of the {len(results)} findings could not be cleared: {reasons[0]}"
    if any(timing.is_failure for timing in old.timings):
        return "a failure on a workload is too large to store; run `convspec bench` again"
    if not results and old.problem:
        return f"the report has no findings, and no verdict either: {old.problem}"
    return None


def _refuse_unless_trusted(name: str, configured: Collection[str]) -> None:
    """Importing runs code, so a report from elsewhere must not choose what is imported."""
    if not _may_import(name, configured):
        raise ConvspecError(
            f"the report names the backend {name!r}, which is not built in, in the settings, or a "
            "file under the current folder. If you trust it, name it after the report"
        )


def _may_import(name: str, configured: Collection[str]) -> bool:
    if not is_file_name(name):
        is_listed = name in configured or name in entry_points(group="convspec.backends").names
        return is_built_in(name) or is_listed or _is_module_here(name)
    path = Path(name).expanduser().resolve()
    here = Path.cwd().resolve()
    if path.is_relative_to(here) and not is_installed(path.relative_to(here)):
        return True
    return path in {Path(other).expanduser().resolve() for other in configured}


def _is_module_here(name: str) -> bool:
    """A worker looks in the current folder last, so a module anywhere else would come first."""
    package = name.partition(".")[0]
    if not package.isidentifier() or package in sys.builtin_module_names:
        return False
    found = PathFinder.find_spec(package, [*sys.path, str(Path.cwd())])
    if found is None:
        return False
    places = [found.origin] if found.origin else list(found.submodule_search_locations or ())
    return bool(places) and all(_may_import(f"{place}/", ()) for place in places)


@contextmanager
def _caller(name: str, catalog: Catalog, timeout: float, in_process: bool) -> Iterator[Caller]:
    if in_process:
        yield InProcess(name, catalog)
    else:
        with closing(Worker(name, catalog, timeout)) as worker:
            yield worker


def _rerun(worker: Caller, backend: Capabilities, stored: _Stored, budget: float) -> Result:
    old, tries = stored
    result = partial(Result, backend=backend.name, op=old.case.op, dtype=old.case.dtype)

    def unsettled(reason: str) -> Result:
        return result(status="unsupported", declined=1, declined_reasons={reason: 1})

    try:
        case = restored_case(backend, old.case)
    except OutOfDomainError as error:
        return unsettled(str(error))
    # This case alone cannot show that others have gradients.
    has_autodiff = [(old.case.op, old.case.dtype)] if LEAVES_AUTODIFF in old.message else []
    runner = Runner(worker, backend, has_autodiff)
    earlier = restored_requests(backend, old.earlier)
    runner.restart_with(earlier)
    is_debugged = isinstance(worker, InProcess)
    if is_debugged and old.repeats:
        # Under a debugger, each further try would stop at the same breakpoint.
        tries = 1
    outcome, why_unsettled = until_it_fails(runner, case, old.tensor, tries, budget)
    if not (outcome.failures or old.repeats or old.reproduced or old.known):
        return unsettled("it never failed twice, so passing now shows nothing; run the check again")
    if why_unsettled:
        return unsettled(why_unsettled)

    # If the same failure is back, the case's other failures have findings of their own.
    same = [failure for failure in outcome.failures if failure.signature == (old.kind, old.tensor)]
    is_known = bool(same) and old.known is not None
    findings = []
    for failure in same or outcome.failures:
        reproduction = Reproduction(case, failure, earlier, 1 if old.repeats else tries)
        if is_debugged or is_known:
            script = plain_script(runner, reproduction)
        else:
            script = tested_script(runner, reproduction, budget)
        kept = {"known": old.known, "when": old.when, "repeats": old.repeats} if same else {}
        findings.append(finding_of(runner, reproduction, script).model_copy(update=kept))
    status: Status = "known" if is_known else "fail" if findings else "pass"
    return result(status=status, cases=1, findings=findings)
