"""Compares a printed condition with the true one, on calls that the checker has not seen."""

from dataclasses import dataclass
from random import Random
from statistics import mean

from clauses import meets
from layers import Layer, layers_of
from neighbours import neighbour

from convspec.conformance.cases.conditions import holds_in

# On each side of the true condition. One call is then half a point.
_CALLS = 200
# Leaves room for a threshold that is slightly off.
_NEEDED_SHARE = 0.95
# Of the fresh calls, those that are a realistic layer or a step or two from one. The rest are a
# step from a call that meets the condition, so that a missing clause shows.
_REALISTIC_SHARE = 0.5
_MOST_STEPS = 2
# Far more than any drawn condition needs. It turns a mistake in a clause into an error.
_MOST_TRIES = 200_000


@dataclass(frozen=True)
class Agreement:
    inside: float
    """Of the calls that meet the true condition, the share on which the printed one holds."""
    outside: float
    """Of the other calls, the share on which it fails."""

    @property
    def agrees(self) -> bool:
        return min(self.inside, self.outside) >= _NEEDED_SHARE


def compare(true: str, printed: str | None, source: Layer, dtype: str) -> Agreement:
    """`source` meets the true condition. With no printed condition, every call is accused."""
    if printed is None:
        return Agreement(inside=1, outside=0)

    def is_accused(layer: Layer) -> bool:
        return holds_in(printed, layer.call.operator, {**layer.scope, "dtype": dtype})

    inside, outside = fresh_calls(true, source)
    return Agreement(mean(map(is_accused, inside)), 1 - mean(map(is_accused, outside)))


def fresh_calls(condition: str, source: Layer) -> tuple[list[Layer], list[Layer]]:
    """Distinct calls that meet the condition, and as many that do not."""
    rng = Random(condition)
    inside, outside = [source], list[Layer]()
    seen = {_key(source)}
    for _ in range(_MOST_TRIES):
        if rng.random() < _REALISTIC_SHARE:
            layer = _near_a_real_layer(source.call.operator.name, rng)
        else:
            layer = neighbour(rng.choice(inside), rng)
        if _key(layer) not in seen:
            seen.add(_key(layer))
            (inside if meets(layer, condition) else outside).append(layer)
        if min(len(inside), len(outside)) >= _CALLS:
            return rng.sample(inside, _CALLS), rng.sample(outside, _CALLS)
    raise RuntimeError(f"too few calls lie on one side of: {condition}")


def _near_a_real_layer(op: str, rng: Random) -> Layer:
    layer = rng.choice(layers_of(op))
    for _ in range(rng.randint(0, _MOST_STEPS)):
        layer = neighbour(layer, rng)
    return layer


def _key(layer: Layer) -> object:
    return (*layer.call.variables.values(), layer.call.given, layer.memory_format)
