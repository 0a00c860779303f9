"""Spares the gradient formulas from working out the forward one's positions and weights again."""

from convspec.spec.language.values import Function, Value
from convspec.spec.numerics.real import Number
from convspec.spec.numerics.tensor import Address, Plane, Tensor

_CHANGING = frozenset([Tensor, Plane])
_PLAIN = frozenset([int, float, str])


def _key(value: Value) -> object:
    kind = type(value)
    if kind is tuple:
        return tuple(map(_key, value))  # type: ignore[arg-type]
    return (kind, value) if kind in _PLAIN else id(value)


class Memo:
    """Results by the identity of their arguments. Only tensors change, so only they rule it out.

    Each is held with its arguments, which keeps their identities from being reused.
    """

    def __init__(self) -> None:
        self._results: dict[object, tuple[Value, tuple[Value, ...]]] = {}
        self._addresses: dict[object, tuple[Address, tuple[Number, ...]]] = {}

    def apply(self, function: Function, arguments: tuple[Value, ...]) -> Value:
        key = (function, *map(_key, arguments))
        if known := self._results.get(key):
            return known[0]
        result = function(*arguments)
        if type(result) not in _CHANGING and _CHANGING.isdisjoint(map(type, arguments)):
            self._results[key] = result, arguments
        return result

    def address(self, tensor: Tensor, indices: tuple[Number, ...]) -> Address:
        """A gradient is written where its input was read."""
        key = (tensor.shape, *map(_key, indices))
        if key not in self._addresses:
            self._addresses[key] = tensor.address(indices), indices
        return self._addresses[key][0]
