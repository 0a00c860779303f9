"""Index variables. Each is an array axis, so a statement covers all its indices at once."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from convspec.spec.language.values import Value
from convspec.spec.limits import check_size
from convspec.spec.numerics import arithmetic
from convspec.spec.numerics.precision import POSITIONS, Array, Precision
from convspec.spec.numerics.real import (
    UNBOUNDED,
    Number,
    Real,
    as_real,
    nominal,
    or_zero,
    plus,
    uncertainty,
)
from convspec.spec.numerics.shapes import Lengths, shape_of

# Past this error in pixels, the taps that a kernel reads are anyone's guess.
_LARGEST_POSITION_ERROR = 0.125
# Positions in 16 bits are followed as far as can be. The distance to a tap may have twice the
# error, and from half a pixel on, two kinks are within its reach.
_LARGEST_POSITION_ERROR_IN_16_BITS = 0.24


class IndexAxes:
    """The array axes that are in use. A loop takes new ones, and gives them back when it ends."""

    def __init__(self, precision: Precision) -> None:
        self.lengths: list[int] = []
        """Innermost first."""
        self.combinations = 1
        self._largest_position_error = _LARGEST_POSITION_ERROR
        if POSITIONS in precision.low:
            self._largest_position_error = _LARGEST_POSITION_ERROR_IN_16_BITS

    def new_index(self, length: int) -> Array:
        check_size([length])
        self.reserve(length)
        return np.arange(length).reshape((length,) + (1,) * (len(self.lengths) - 1))

    def declare(self, lengths: Mapping[str, Lengths]) -> dict[str, Value]:
        """Gives each of a spec's indices its axis. The last is innermost, where NumPy is quick."""
        indices: dict[str, Value] = {}
        for name, length in reversed(list(lengths.items())):
            if isinstance(length, tuple):
                innermost_first = [self.new_index(part) for part in reversed(length)]
                indices[name] = tuple(reversed(innermost_first))
            else:
                indices[name] = self.new_index(length)
        return indices

    def reserve(self, length: int) -> int:
        """Returns the number of a new axis."""
        self.lengths.append(length)
        self.combinations *= length
        return -len(self.lengths)

    def keep(self, count: int, further: Sequence[int] = ()) -> None:
        """Gives back all but the innermost axes, and takes further ones of these lengths."""
        self.lengths[count:] = further
        self.combinations = prod(self.lengths)

    def range(self, masks: list[Number], first: Number, stop: Number | None = None) -> Number:
        """The range may differ from element to element. Adds the mask that cuts each to length."""
        start = 0 if stop is None else first
        stop = first if stop is None else stop
        lengths = arithmetic.to_integers(nominal(stop) - nominal(start))
        steps = self.new_index(max(int(np.max(lengths, initial=0)), 1))
        check_size(shape_of(lengths, steps))
        index = arithmetic.to_integers(nominal(start)) + steps
        uncertain = plus(uncertainty(start), uncertainty(stop))
        masks.append(arithmetic.truth(steps < lengths, uncertain))
        return index if uncertain is None else Real(index * 1.0, uncertain * UNBOUNDED)

    def taps(self, position: Number, reach: int = 1) -> Number:
        """The whole numbers within `reach` of the position, wherever rounding may have put it."""
        centre = nominal(position)
        radius = or_zero(as_real(position).radius)
        is_lost = np.asarray(radius >= self._largest_position_error)
        margin = np.where(is_lost, 0.0, radius)
        first = np.ceil(centre - margin)
        last = np.floor(centre + margin)
        # A position that may lie on a pixel has `reach` taps on each side of that pixel.
        may_be_on_a_pixel = bool(np.any(first <= last))
        steps = self.new_index(2 * reach + may_be_on_a_pixel)
        index = arithmetic.to_integers(first) - reach + steps
        return Real(index * 1.0, is_lost * UNBOUNDED) if is_lost.any() else index
