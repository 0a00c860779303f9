"""Runs the findings of a stored report again."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from convspec.conformance.findings import finding_of
from convspec.conformance.in_process import InProcess
from convspec.conformance.lint import checked_catalog
from convspec.conformance.merging import combined, read_report
from convspec.conformance.report import Finding, Report, Result
from convspec.conformance.settings import PathLike, Settings
from convspec.conformance.subject import OutOfDomainError, Subject, until_it_fails
from convspec.conformance.worker import Worker
from convspec.spec.catalog import Catalog, select


def replay(
    report: Report | PathLike,
    backend: PathLike | None = None,
    *,
    in_process: bool = False,
    timeout: float = 30,
    spec: PathLike | Iterable[PathLike] = (),
) -> Report:
    """Reruns each finding on the backend that had it, or on `backend`. The new report holds those that still fail."""
    settings = Settings.of({"backends": backend, "timeout": timeout, "spec": spec})
    old = report if isinstance(report, Report) else read_report(str(report))
    specs = list(settings.spec or old.specs)
    catalog, new = checked_catalog(specs), Report(command="replay", seed=old.seed, strict=old.strict, specs=specs)
    work: dict[str, list[Finding]] = {}
    for result in old.results:
        name = next(iter(settings.backends), result.backend)
        for finding in result.findings:
            select(catalog, [finding.case.op])
            # One backend's excuse is not another's.
            work.setdefault(name, []).append(
                finding if name == result.backend else finding.model_copy(update={"known": None})
            )
    for name, findings in work.items():
        with _loaded(name, catalog, settings.timeout, in_process) as subject:
            new.backends.append(subject.info(catalog))
            new.results += [_rerun(subject, finding) for finding in findings]
    if declined := sum(result.declined for result in new.results):
        new.incomplete = f"the backend did not take {declined} of the {len(new.results)} findings"
    elif any(timing.is_failure for timing in old.timings):
        new.incomplete = "a failure on a workload is too large to store; run `convspec bench` again"
    elif not work and old.problem:
        new.incomplete = f"the report has no findings, and no verdict either: {old.problem}"
    new.results = combined(new.results)
    return new


@contextmanager
def _loaded(name: str, catalog: Catalog, timeout: float, in_process: bool) -> Iterator[Subject]:
    if in_process:
        yield Subject(InProcess(name, catalog), catalog)
    else:
        with closing(Worker(name, catalog, timeout)) as worker:
            yield Subject(worker, catalog)


def _rerun(subject: Subject, old: Finding) -> Result:
    result = Result(backend=subject.name, op=old.case.op, dtype=old.case.dtype, status="pass", cases=1)
    try:
        case, earlier = subject.restore(old.case), subject.restore_calls(old.earlier)
        subject.repeat(earlier)
        trial = until_it_fails(lambda: subject.run(case), old.repeats)
        if reason := trial.left_out(old.tensor):
            raise OutOfDomainError(reason)
    except OutOfDomainError as error:
        result.status, result.cases, result.declined, result.declined_reasons = "unsupported", 0, 1, {str(error): 1}
        return result
    # If the same failure is back, the case's other failures have findings of their own.
    same = [failure for failure in trial.failures if failure.signature == (old.kind, old.tensor)]
    for failure in same or trial.failures:
        finding = finding_of(subject, case, failure, earlier)
        if same:
            finding.known, finding.when, finding.repeats = old.known, old.when, old.repeats
        result.findings.append(finding)
        result.status = "fail" if finding.known is None else "known"
    return result
