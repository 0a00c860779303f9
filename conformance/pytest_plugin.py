"""The options of `pytest --convspec BACKEND`. Every pytest run imports this, so it imports nothing else."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("convspec", "convolution kernels against their spec").addoption
    add("--convspec", action="append", metavar="BACKEND", help="Add a test for each operator and dtype it has.")
    add("--convspec-cases", type=int, metavar="N", help="Cases for each test; 300.")
    add("--convspec-seed", type=int, metavar="N", help="The same seed gives the same cases; 1.")
    add("--convspec-strict", action="store_true", default=None, help="As `convspec check --strict`.")
    add("--convspec-timeout", type=float, metavar="S", help="Seconds that one call may take; 30.")
    add("--convspec-budget", metavar="S", help="Backend seconds for each test; 60.")
    add("--convspec-known", metavar="FILE", help="Known failures, which become xfails.")
    add("--convspec-spec", action="append", metavar="PATH", help="Your own spec file, or a folder of them.")
    add("--convspec-json", metavar="FILE", help="Write the report, for `convspec replay`.")


def pytest_configure(config: pytest.Config) -> None:
    # Any of the options asks for a run, and the backends may then come from the settings.
    if any(value is not None for name, value in vars(config.option).items() if name.startswith("convspec")):
        from convspec.conformance.commands.pytest_items import Plugin

        config.addinivalue_line("markers", "convspec: generated from an operator's spec")
        config.pluginmanager.register(Plugin(config), "convspec-items")
