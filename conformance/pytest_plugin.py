"""The options of `pytest --convspec BACKEND`. Every pytest run imports this, so it stays light."""

from typing import Any

import pytest

from convspec.conformance.defaults import BUDGET, CASES, SEED, TIMEOUT


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("convspec", "convolution kernels against their spec")

    def add(name: str, metavar: str, text: str, **details: Any) -> None:
        group.addoption(f"--convspec{name}", metavar=metavar, help=text, **details)

    add("", "BACKEND", "Add a test for each operator and dtype it has.", action="append")
    add("-cases", "N", f"Cases for each test; {CASES}.", type=int)
    add("-seed", "N", f"The same seed gives the same cases; {SEED}.", type=int)
    add("-timeout", "S", f"Seconds that one call may take; {TIMEOUT}.", type=float)
    add("-budget", "S", f"Backend seconds for each test; {BUDGET}.")
    add("-known", "FILE", "Known failures, which become xfails.")
    add("-spec", "PATH", "Your own spec file, or a folder of them.", action="append")
    add("-json", "FILE", "Write the report, for `convspec replay`.")
    group.addoption(
        "--convspec-strict", action="store_true", default=None, help="As `convspec check --strict`."
    )


def pytest_configure(config: pytest.Config) -> None:
    # Any of the options asks for a run, and the backends may then come from the settings.
    ours = [value for name, value in vars(config.option).items() if name.startswith("convspec")]
    if any(value is not None for value in ours):
        from convspec.conformance.commands.pytest_session import Plugin

        config.addinivalue_line("markers", "convspec: generated from an operator's spec")
        config.pluginmanager.register(Plugin(config), "convspec-items")
