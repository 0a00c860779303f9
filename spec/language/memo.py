"""Spares the gradient formulas from working out again the positions and weights that the forward formula has."""

from convspec.spec.language.functions import Function
from convspec.spec.numerics.real import Value
from convspec.spec.numerics.tensor import Plane, Tensor


def _key(value: Value) -> object:
    kind = type(value)
    if kind is tuple:
        return tuple(map(_key, value))
    return (kind, value) if kind is int or kind is float or kind is str else id(value)


class Memo:
    """Results by the identity of their arguments. Only tensors ever change, so only they rule it out."""

    def __init__(self) -> None:
        self._results: dict[object, tuple[Value, tuple[Value, ...]]] = {}

    def apply(self, function: Function, arguments: tuple[Value, ...]) -> Value:
        key = (function, *map(_key, arguments))
        if known := self._results.get(key):
            return known[0]
        result = function(*arguments)
        if not any(type(value) is Tensor or type(value) is Plane for value in (result, *arguments)):
            # Holding the arguments keeps their identities from being reused.
            self._results[key] = result, arguments
        return result
