"""The tests that `pytest --convspec` generates: one for each unit of `check`, or each timing."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pytest

from convspec.conformance import defaults
from convspec.conformance.report.failures import failure_text, timing_headline
from convspec.conformance.report.formats.junit import why_skipped
from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import Report, TimedPasses
from convspec.conformance.runs.checking import check_unit
from convspec.conformance.runs.loop import no_progress
from convspec.conformance.runs.run import Run, Unit, one_thread
from convspec.conformance.settings import Settings
from convspec.conformance.timing.comparing import TIMED_PASSES
from convspec.conformance.timing.timer import Measurement, measure
from convspec.spec.errors import ConvspecError
from convspec.spec.model.schema import Workload
from convspec.spec.text import printable

REPORT_PART = pytest.StashKey[str]()
"""A test's own report, as JSON."""


@contextmanager
def mistakes_raise(error_type: Callable[[str], BaseException]) -> Iterator[None]:
    try:
        yield
    except ConvspecError as error:
        raise error_type(f"convspec: {printable(str(error))}") from None


class BackendTests(pytest.Collector):
    def __init__(self, *, settings: Settings, is_timing: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._is_timing = is_timing
        self._verdicts: dict[Unit, Report] = {}

    def collect(self) -> Iterator[pytest.Item]:
        settings = self._settings
        if self._is_timing:
            settings = settings.model_copy(update={"cases": defaults.CASES_BEFORE_BENCH})
        workers = ExitStack()
        self.config.add_cleanup(workers.close)
        with mistakes_raise(self.CollectError):
            self._run = workers.enter_context(Run.of("check", settings).loaded(self._is_timing))
        for unit in self._run.units():
            if self._is_timing:
                for workload in self._run.catalog[unit.op].workloads:
                    yield from (self._benchmark(unit, workload, passes) for passes in TIMED_PASSES)
            else:
                yield UnitTest.from_parent(self, name=f"{unit.op}-{unit.dtype}", unit=unit)

    def checked(self, unit: Unit) -> Report:
        parts = [self._run.report()]
        with mistakes_raise(partial(pytest.fail.Exception, pytrace=False)), one_thread():
            check_unit(unit, self._run, no_progress, parts.append)
        return joined(parts)

    def _measured(self, unit: Unit, workload: Workload, passes: TimedPasses) -> Measurement:
        """Fails or skips the test unless there is a figure."""
        (backend,) = self._run.backends
        if unit not in self._verdicts:
            self._verdicts[unit] = self.checked(unit)
        _conclude(self._verdicts[unit], is_known_fine=True)
        if backend.capabilities.description.is_emulated:
            pytest.skip("an emulated backend is not timed")
        with one_thread():
            measurement = measure(backend, unit, workload, passes)
        timing = measurement.timing
        if timing.is_failure:
            pytest.fail(printable(timing_headline(timing)), pytrace=False)
        if timing.status != "timed":
            pytest.skip(printable(f"{timing.status}: {timing.note}"))
        return measurement

    def _benchmark(self, unit: Unit, workload: Workload, passes: TimedPasses) -> pytest.Item:
        """pytest-benchmark reads a clock that moves by the worker's samples, not by messaging."""
        clock = [0.0]

        def test(benchmark: Any) -> None:
            timing, samples = self._measured(unit, workload, passes)
            steps = iter(samples)
            benchmark.extra_info.update(timing.model_dump())
            benchmark.pedantic(
                lambda: clock.append(clock[-1] + next(steps, 0)), rounds=len(samples)
            )

        about = re.sub(r"[^A-Za-z0-9.]+", "_", workload.about)
        title = f"{unit.op}-{unit.dtype}-{about}-{passes}"
        item = pytest.Function.from_parent(self, name=f"{title}[{self.name}]", callobj=test)
        item.add_marker(pytest.mark.benchmark(group=title, timer=lambda: clock[-1]))
        item.add_marker("convspec")
        return item


class UnitTest(pytest.Item):
    parent: BackendTests

    def __init__(self, *, unit: Unit, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._unit = unit
        self.add_marker("convspec")

    def runtest(self) -> None:
        report = self.parent.checked(self._unit)
        self.stash[REPORT_PART] = report.as_json()
        _conclude(report)

    def reportinfo(self) -> tuple[os.PathLike[str], int, str]:
        return self.path, 0, f"{self.parent.name} {self._unit}"


def _conclude(report: Report, is_known_fine: bool = False) -> None:
    for result in report.results:
        if result.status == "fail":
            pytest.fail(failure_text(result), pytrace=False)
        if result.status == "unsupported":
            pytest.skip(printable(f"unsupported: {why_skipped(result)}"))
        if result.status == "known" and not is_known_fine:
            pytest.xfail(printable(why_skipped(result)))
    if not report.results:
        pytest.skip("the backend has no such operator and dtype")
