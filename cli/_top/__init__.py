"""Check convolution-family kernels against an executable specification."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convspec.conformance.check import check
    from convspec.conformance.report import Report
    from convspec.conformance.strategies import cases
    from convspec.spec.errors import ConvspecError

__all__ = ["ConvspecError", "Report", "cases", "check"]

# Imported on use, so that `convspec --help` and worker start-up do not wait for NumPy.
_HOMES = {
    "check": "conformance.check",
    "Report": "conformance.report",
    "cases": "conformance.strategies",
    "ConvspecError": "spec.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'convspec' has no attribute {name!r}")
    return getattr(import_module(f"convspec.{_HOMES[name]}"), name)
