"""The tests that `pytest --convspec` generates. Each is one unit of `check`, or one timing of `bench`."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from convspec.conformance.commands.check import CASES_BEFORE_BENCH, check_unit
from convspec.conformance.files import check_writable
from convspec.conformance.report.failures import failure_text, timing_headline
from convspec.conformance.report.formats.junit import why_skipped
from convspec.conformance.report.merging import combined
from convspec.conformance.report.model import Passes, Report, failed_start
from convspec.conformance.report.verdict import last_line
from convspec.conformance.runs.jobs import no_progress
from convspec.conformance.runs.run import Lineup, Unit, one_thread
from convspec.conformance.settings import project_settings
from convspec.conformance.timing.comparing import PASSES
from convspec.conformance.timing.timer import Timer
from convspec.spec.errors import ConvspecError
from convspec.spec.model.schema import Workload
from convspec.spec.text import printable

_OPTIONS = ("cases", "seed", "strict", "timeout", "budget", "known", "spec")
_PREFIX = "convspec::"
_PART = pytest.StashKey[str]()


@contextmanager
def _mistakes_raise(kind: Any) -> Iterator[None]:
    try:
        yield
    except ConvspecError as error:
        raise kind(f"convspec: {printable(str(error))}") from None


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        options = {key: config.getoption(f"convspec_{key}") for key in _OPTIONS}
        options |= {
            "backends": config.getoption("convspec"),
            "jobs": getattr(config, "workerinput", {}).get("workercount"),
        }
        self._json = None if hasattr(config, "workerinput") else config.getoption("convspec_json")
        self._folder, self._parts, self.resources = config.invocation_params.dir, list[Report](), ExitStack()
        self.is_timing = bool(config.getoption("benchmark_only", False))
        self._whole: Report | None = None
        self._has_errors = False
        """A test of ours failed, or could not be collected, without leaving a result."""
        config.add_cleanup(self.resources.close)
        with _mistakes_raise(pytest.UsageError):
            if self._json:
                check_writable(Path(self._json))
                failed_start("check", "pytest did not finish").write_json(self._json)
            self.settings = project_settings(options, Path.cwd())
            if not self.settings.backends:
                raise ConvspecError("name a backend with --convspec, or in [tool.convspec]")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            for name in self.settings.backends:
                node = BackendTests.from_parent(collector, name=name, nodeid=f"{_PREFIX}{name}", plugin=self)
                report.result.append(node)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """xdist carries a test report's attributes back from its workers."""
        report = yield
        if report.when == "call" and _PART in item.stash:
            report.convspec = item.stash[_PART]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "convspec"):
            self._parts.append(Report.model_validate_json(report.convspec))
        elif report.failed and report.nodeid.startswith(_PREFIX):
            self._has_errors = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_errors |= report.failed and report.nodeid.startswith(_PREFIX)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workerinput"):
            return
        whole = Report(seed=self.settings.seed)
        if self._parts:
            # Only the operators that -k and the like have left can be held to a verdict.
            ran = {result.op for part in self._parts for result in part.results}
            dtypes = {result.dtype for part in self._parts for result in part.results}
            whole = self._parts[0]
            whole.requested_ops = [op for op in whole.requested_ops if op in ran]
            whole.requested_dtypes = [dtype for dtype in whole.requested_dtypes if dtype in dtypes]
        for part in self._parts[1:]:
            whole.absorb(part)
        whole.results = combined(whole.results)
        whole.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED or bool(session.shouldfail)
        if self._has_errors or not self._parts:
            whole.incomplete = "a test ended in an error" if self._has_errors else "none of its tests ran"
        self._whole = None if self.is_timing or session.config.option.collectonly else whole
        if self._json:
            whole.write_json(self._folder / self._json)
        # A backend that declines everything must not leave CI green.
        if self._parts and whole.problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        """This comes after pytest's own count, which would otherwise have the last word."""
        if self._whole is not None and (terminal := config.pluginmanager.get_plugin("terminalreporter")):
            terminal.write_line(f"convspec: {last_line(self._whole)}", green=self._whole.ok, red=not self._whole.ok)


class BackendTests(pytest.Collector):
    def __init__(self, *, plugin: Plugin, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._plugin = plugin
        self._verdicts: dict[Unit, Report] = {}

    def collect(self) -> Iterator[pytest.Item]:
        plugin, update = self._plugin, {"backends": (self.name,)}
        settings = plugin.settings.model_copy(
            update=update | {"cases": CASES_BEFORE_BENCH} if plugin.is_timing else update
        )
        with _mistakes_raise(self.CollectError):
            self._lineup = plugin.resources.enter_context(Lineup(settings, plugin.is_timing).loaded())
        for unit in self._lineup.units():
            if not plugin.is_timing:
                yield UnitTest.from_parent(self, name=f"{unit.op}-{unit.dtype}", unit=unit)
            for workload in self._lineup.catalog[unit.op].workloads if plugin.is_timing else ():
                yield from (self._benchmark(unit, workload, passes) for passes in PASSES)

    def checked(self, unit: Unit) -> Report:
        report = self._lineup.blank_report()
        with _mistakes_raise(partial(pytest.fail.Exception, pytrace=False)), one_thread():
            check_unit(unit, self._lineup, report, no_progress)
        return report

    def _benchmark(self, unit: Unit, workload: Workload, passes: Passes) -> pytest.Item:
        """pytest-benchmark reads a clock that moves by the worker's own samples, so no messaging is counted."""
        clock, title = [0.0], f"{unit.op}-{unit.dtype}-{re.sub(r'[^A-Za-z0-9.]+', '_', workload.about)}-{passes}"

        def test(benchmark: Any) -> None:
            ((subject, known),) = self._lineup.subjects.items()
            if unit not in self._verdicts:
                self._verdicts[unit] = self.checked(unit)
            _conclude(self._verdicts[unit], is_known_fine=True)
            if subject.description.is_emulated:
                pytest.skip("an emulated backend is not timed")
            timer = Timer(subject, known, unit.op, unit.dtype, workload, passes)
            with one_thread():
                timing = timer.run()
            if timing.is_failure:
                pytest.fail(printable(timing_headline(timing)), pytrace=False)
            if timing.status != "timed":
                pytest.skip(printable(f"{timing.status}: {timing.note}"))
            samples = iter(timer.samples)
            benchmark.extra_info.update(timing.model_dump())
            benchmark.pedantic(lambda: clock.append(clock[-1] + next(samples, 0)), rounds=len(timer.samples))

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
        self.stash[_PART] = report.as_json()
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
