"""What `pytest --convspec` adds to a pytest session: our tests, one report, and a last line."""

from collections.abc import Generator
from pathlib import Path

import pytest

from convspec.conformance.commands.pytest_items import REPORT_PART, BackendTests, mistakes_raise
from convspec.conformance.files import check_writable
from convspec.conformance.project import project_settings
from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import Report, failed_start
from convspec.conformance.report.verdict import last_line
from convspec.spec.errors import ConvspecError

_OPTIONS = ("cases", "seed", "strict", "timeout", "budget", "known", "spec")
_PREFIX = "convspec::"


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        xdist_worker = getattr(config, "workerinput", {})
        options = {key: config.getoption(f"convspec_{key}") for key in _OPTIONS}
        options["backends"] = config.getoption("convspec")
        options["jobs"] = xdist_worker.get("workercount")
        self._is_xdist_worker = bool(xdist_worker)
        self._is_timing = bool(config.getoption("benchmark_only", False))
        self._json: Path | None = None
        self._parts: list[Report] = []
        self._whole: Report | None = None
        self._has_errors = False
        """A test of ours failed, or could not be collected, without leaving a result."""
        with mistakes_raise(pytest.UsageError):
            if (name := config.getoption("convspec_json")) and not self._is_xdist_worker:
                check_writable(Path(name))
                self._json = config.invocation_params.dir / name
                failed_start("check", "pytest did not finish").write_json(name)
            self._settings = project_settings(options, Path.cwd())
            if not self._settings.backends:
                raise ConvspecError("name a backend with --convspec, or in [tool.convspec]")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            for name in self._settings.backends:
                node = BackendTests.from_parent(
                    collector,
                    name=name,
                    nodeid=f"{_PREFIX}{name}",
                    settings=self._settings.model_copy(update={"backends": (name,)}),
                    is_timing=self._is_timing,
                )
                report.result.append(node)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """xdist carries a test report's attributes back from its workers."""
        report = yield
        if report.when == "call" and REPORT_PART in item.stash:
            vars(report)["convspec"] = item.stash[REPORT_PART]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "convspec"):
            self._parts.append(Report.model_validate_json(report.convspec))
        elif report.failed and report.nodeid.startswith(_PREFIX):
            self._has_errors = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_errors |= report.failed and report.nodeid.startswith(_PREFIX)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_xdist_worker:
            return
        whole = self._joined_report(session)
        if not (self._is_timing or session.config.option.collectonly):
            self._whole = whole
        if self._json:
            whole.write_json(self._json)
        # A backend that declines everything must not leave CI green.
        if self._parts and whole.problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def _joined_report(self, session: pytest.Session) -> Report:
        whole = joined(self._parts or [Report(seed=self._settings.seed)])
        # Only what -k and the like have left can be held to a verdict.
        ops = {result.op for result in whole.results}
        dtypes = {result.dtype for result in whole.results}
        whole.requested_ops = [op for op in whole.requested_ops if op in ops]
        whole.requested_dtypes = [dtype for dtype in whole.requested_dtypes if dtype in dtypes]
        was_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        whole.interrupted = was_interrupted or bool(session.shouldfail)
        if self._has_errors:
            whole.incomplete = "a test ended in an error"
        elif not self._parts:
            whole.incomplete = "none of its tests ran"
        return whole

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        """This comes after pytest's own count, which would otherwise have the last word."""
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._whole is not None:
            ok = self._whole.ok
            terminal.write_line(f"convspec: {last_line(self._whole)}", green=ok, red=not ok)
