"""Spares the gradient formulas from working out the forward one's positions and weights again."""

from convspec.spec.language.values import Function, Value
from convspec.spec.numerics.tensor import Plane, Tensor


def _key(value: Value) -> object:
    if type(value) is tuple:
        return tuple(map(_key, value))
    if type(value) is int or type(value) is float or type(value) is str:
        return type(value), value
    return id(value)


class Memo:
    """Results by the identity of their arguments. Only tensors change, so only they rule it out."""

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
