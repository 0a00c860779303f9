"""Check convolution-family kernels against an executable specification."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convspec.conformance.commands.check import bench, check
    from convspec.conformance.commands.fuzz import fuzz
    from convspec.conformance.commands.replay import replay
    from convspec.conformance.fuzzing.strategies import cases
    from convspec.conformance.report.model import Report
    from convspec.conformance.report.reading import read_report
    from convspec.spec.errors import ConvspecError

__all__ = ["ConvspecError", "Report", "bench", "cases", "check", "fuzz", "read_report", "replay"]

# Imported on use, so that `convspec --help` and worker start-up do not wait for NumPy.
_HOMES = {
    "bench": "conformance.commands.check",
    "check": "conformance.commands.check",
    "fuzz": "conformance.commands.fuzz",
    "read_report": "conformance.report.reading",
    "replay": "conformance.commands.replay",
    "Report": "conformance.report.model",
    "cases": "conformance.fuzzing.strategies",
    "ConvspecError": "spec.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'convspec' has no attribute {name!r}")
    return getattr(import_module(f"convspec.{_HOMES[name]}"), name)
