"""Reads stored reports, and merges them into one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from convspec.conformance.report.model import FORMAT, BackendInfo, KnownFailureUse, Report, Result, Status, Timing
from convspec.spec.errors import ConvspecError
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

_LARGEST_REPORT = 500_000_000
_WORST_FIRST: tuple[Status, ...] = ("fail", "known", "pass", "unsupported")


def read_report(path: Path | str) -> Report:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_LARGEST_REPORT + 1)
        if len(content) > _LARGEST_REPORT:
            raise ConvspecError(f"{path}: the file is larger than the limit of {_LARGEST_REPORT:,} bytes")
        data = from_json(content.decode("utf-8-sig"))
    except OSError as error:
        raise ConvspecError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConvspecError(f"{path}: it is damaged, or not JSON in UTF-8: {error}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or "results" not in data:
        raise ConvspecError(f"{path}: it is not a convspec report, which has `format` and `results`")
    if version > FORMAT:
        raise ConvspecError(f"{path}: its format is {version}, and this convspec reads up to {FORMAT}; upgrade it")
    try:
        return Report.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConvspecError(f"{path}: it is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def merged(reports: Sequence[Report]) -> Report:
    """Shards of one run, or whole runs. Where several judged the same thing, the worst verdict stands."""
    reports = _with_one_name_each(reports)
    first = reports[0]
    whole = Report(
        command=first.command,
        seed=first.seed,
        requested_cases=first.requested_cases,
        strict=all(report.strict for report in reports),
        specs=list(dict.fromkeys(path for report in reports for path in report.specs)),
        interrupted=any(report.interrupted for report in reports),
        baseline=first.baseline,
    )
    for report in _without_repeats(reports):
        whole.absorb(report)
    whole.results, whole.split = combined(whole.results), ""
    problems = [*_mismatches(reports), *(_problem(parts) for parts in _runs(reports))]
    whole.incomplete = next(filter(None, problems), None)
    return whole


def _with_one_name_each(reports: Sequence[Report]) -> list[Report]:
    """One machine's k.py is another's ./k.py or /build/k.py, if their sources are the same."""
    first_names: dict[tuple[str, str], str] = {}
    renamed = [report.model_copy(deep=True) for report in reports]
    for report in renamed:
        taken = {backend.name for backend in report.backends}
        for backend in (backend for backend in report.backends if backend.digest):
            name = first_names.setdefault((Path(backend.name).name, backend.digest), backend.name)
            if name not in taken:
                records: list[Result | Timing | KnownFailureUse] = [
                    *report.results,
                    *report.timings,
                    *report.known_failures,
                ]
                for record in (record for record in records if record.backend == backend.name):
                    record.backend = name
                backend.name = name
    return renamed


def _without_repeats(reports: Sequence[Report]) -> Iterator[Report]:
    """A second pass on the very same cases is no more evidence."""
    passed = set()
    for report in reports:
        run = report.command, report.seed, report.requested_cases, report.strict
        keys = [(*run, r.backend, r.op, r.dtype, r.status, r.cases) for r in report.results]
        news = [result for result, key in zip(report.results, keys) if result.findings or key not in passed]
        passed.update(keys)
        yield report.model_copy(update={"results": news})


def _mismatches(reports: Sequence[Report]) -> Iterator[str]:
    """Two kernels that each pass a part of the cases are not one that passes them all."""
    seen: dict[str, BackendInfo] = {}
    for backend in (backend for report in reports for backend in report.backends):
        first = seen.setdefault(backend.name, backend)
        if (first.digest, first.arrays) != (backend.digest, backend.arrays):
            yield f"the reports are about different versions of {backend.name}"
        for library in sorted(first.versions.keys() & backend.versions.keys()):
            if (ours := first.versions[library]) != (theirs := backend.versions[library]):
                yield f"{backend.name} ran with {library} {ours} in one report, and with {theirs} in another"


def _runs(reports: Sequence[Report]) -> Iterable[list[Report]]:
    """Only shards with the same settings make up a run."""
    runs: dict[object, list[Report]] = {}
    for number, report in enumerate(reports):
        planned = (report.seed, report.requested_cases) if report.command == "check" else ()
        names = [backend.name for backend in report.backends]
        settings = (
            *planned,
            report.strict,
            report.split,
            *report.requested_ops,
            *names,
            *{count for _, count in report.shards},
        )
        runs.setdefault(settings if report.shards else number, []).append(report)
    return runs.values()


def _problem(parts: list[Report]) -> str | None:
    if not parts[0].shards:
        return parts[0].problem
    if problem := next(filter(None, (part.problem for part in parts)), None):
        return problem
    present, count = Counter(number for part in parts for number, _ in part.shards), parts[0].shards[0][1]
    if missing := next((number for number in range(1, count + 1) if number not in present), None):
        return f"shard {missing}/{count} is missing, or ran with other backends, operators, dtypes or settings"
    if repeated := next((number for number, times in present.items() if times > 1), None):
        return f"shard {repeated}/{count} is there twice, so the reports are from more than one run"
    results = [result for part in parts for result in part.results]
    return parts[0].model_copy(update={"shards": [], "results": results}).problem


def combined(results: Iterable[Result]) -> list[Result]:
    """One for each backend, operator and dtype, in the order of a single run."""
    groups: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.op, result.dtype, result.backend), []).append(result)
    order = {name: number for number, name in enumerate([*built_in(), *PRECISIONS])}
    keys = sorted(groups, key=lambda key: (order.get(key[0], len(order)), key[0], order.get(key[1], 0)))
    return [_sum_of(groups[key]) for key in keys]


def _sum_of(results: list[Result]) -> Result:
    total = min(results, key=lambda result: (_WORST_FIRST.index(result.status), -result.cases)).model_copy()
    for field in ("cases", "declined", "weak", "seconds"):
        setattr(total, field, sum(getattr(result, field) for result in results))
    total.declined_reasons = sum((Counter(result.declined_reasons) for result in results), Counter())
    accuracies = [result.accuracy for result in results if result.accuracy]
    total.accuracy = max(accuracies, key=lambda accuracy: accuracy.error_over_bound, default=None)
    # What one run could not judge stays a problem, and stays said, whatever the others found.
    total.no_verdict = next(filter(None, (result.no_verdict for result in results)), None)
    total.findings = []
    for result in results:
        # Within one result, findings are distinct faults already.
        earlier = {(f.kind, f.tensor, f.when, f.known, f.case.about): f for f in total.findings}
        for finding in result.findings:
            if same := earlier.get((finding.kind, finding.tensor, finding.when, finding.known, finding.case.about)):
                same.count += finding.count
                same.entries = same.entries + finding.entries
            else:
                total.findings.append(finding.model_copy())
    return total
