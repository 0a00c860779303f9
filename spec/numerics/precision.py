"""The five dtypes, and how much rounding each is allowed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.text import listed_names

Array = NDArray[Any]
"""Of any dtype: ml_dtypes' bfloat16 is outside NumPy's own hierarchy of scalar types."""
DType = np.dtype[Any]

SUMS = "sums"
POSITIONS = "positions"
TRANSFORMS = "transforms"
LOW_PRECISION_PARTS = (SUMS, POSITIONS, TRANSFORMS)
"""What a kernel may declare that it holds in the tensors' own type."""

FLOAT32_BITS = 24
"""Unless a kernel declares otherwise, its sums and positions have at least these."""

# Winograd and FFT spread rounding error across a tile. Tiles up to 6x6 stay within this many units
# of the data's scale.
_FLOOR_UNITS = 256
# The error grows about fourfold with each further point of a Winograd tile. This admits 13 points,
# as in F(9, 5).
_LARGE_TILE_UNITS = 2**18
# A kernel may step along an axis, and so round a position that the formula gets exactly: once each
# for the step, the product, the start and the scale.
_STEPPING_UNITS = 4
# Room for a kernel's own factors: 2 to normalise a position, and 2 for the difference of two.
_POSITION_HEADROOM = 4
# F(4, 3) multiplies an input by up to 100 and an incoming gradient by up to 225, though seldom
# both at once.
_TRANSFORM_GAIN = 256
# A wider floor would pass results that have nothing to do with the right ones.
_WIDEST_FLOOR = 0.25


class _FloatFormat(NamedTuple):
    dtype: DType
    largest: float
    smallest: float


@cache
def _float_format(name: str) -> _FloatFormat:
    finfo: Callable[[str], np.finfo[np.floating]] = np.finfo
    if name == "bfloat16":
        # Imported on use: it takes half a second, in the checker and again in each worker.
        import ml_dtypes

        finfo = ml_dtypes.finfo
    limits = finfo(name)
    return _FloatFormat(limits.dtype, float(limits.max), float(limits.smallest_subnormal))


@dataclass(frozen=True)
class Precision:
    name: str
    stored_as: str
    bits: int
    """Significant bits of a value."""
    unit: float
    """Unit roundoff of sums and coordinates."""
    narrow_unit: float = 0.0
    """Unit roundoff of operands and stored values, where that is coarser."""
    exact_ties: bool = False
    """A quotient of whole numbers that lies on a jump must be rounded as in exact arithmetic."""
    low: frozenset[str] = frozenset()
    """The parts of the work that the kernel holds in this type."""
    copies: int = 1
    """Each term stands for up to so many equal ones, which a kernel adds up one by one."""

    @property
    def is_16_bit(self) -> bool:
        return self.stored_as in ("float16", "bfloat16")

    def lowered(self, parts: Iterable[str]) -> "Precision":
        """With these parts in the type too. Wider types already hold their sums and positions."""
        lowered = (part for part in parts if self.is_16_bit or part == TRANSFORMS)
        return replace(self, low=self.low.union(lowered))

    @property
    def position_unit(self) -> float:
        """Half of what one operation on a position may err by.

        In 32 bits an operation gets two roundings, for kernels that take more steps than the
        formula. In 16 bits it gets one, because two would leave nearly every position unjudged.
        """
        return self.narrow_unit / 2 if POSITIONS in self.low else self.unit

    @property
    def floor(self) -> float:
        """The error that any float element may have, as a share of the data's scale."""
        if TRANSFORMS in self.low:
            narrow_tiles = _FLOOR_UNITS * self.narrow_unit
            large_tiles = _LARGE_TILE_UNITS * self.unit
            return min(max(narrow_tiles, large_tiles), _WIDEST_FLOOR)
        if POSITIONS in self.low:
            return _STEPPING_UNITS * self.narrow_unit
        return _FLOOR_UNITS * self.unit

    @property
    def largest_scale(self) -> float:
        """Data of a larger scale may overflow in a transform, which spreads that over a tile."""
        return self.largest / _TRANSFORM_GAIN if TRANSFORMS in self.low else inf

    @property
    def farthest(self) -> float:
        """The largest position or length of an axis that the kernel is asked to handle."""
        return self.largest / _POSITION_HEADROOM if POSITIONS in self.low else inf

    @property
    def storage(self) -> DType:
        return _float_format(self.stored_as).dtype

    @property
    def largest(self) -> float:
        return _float_format(self.stored_as).largest

    @property
    def smallest(self) -> float:
        return _float_format(self.stored_as).smallest

    def round(self, values: Array) -> Array:
        """The nearest finite values of this type, in its storage dtype."""
        if self.name == "tf32":
            fraction, exponent = np.frexp(values)
            values = np.ldexp(np.rint(fraction * 2.0**self.bits), exponent - self.bits)
        return np.asarray(np.clip(values, -self.largest, self.largest)).astype(self.storage)


PRECISIONS = {
    precision.name: precision
    for precision in (
        # Twice the unit roundoff, because the spec's own arithmetic rounds as much as the kernel's.
        Precision("float64", "float64", 53, 2.0**-52),
        Precision("float32", "float32", 24, 2.0**-24),
        # Tensor cores may truncate their operands, which costs twice what rounding does.
        Precision("tf32", "float32", 11, 2.0**-24, 2.0**-10),
        Precision("float16", "float16", 11, 2.0**-24, 2.0**-11),
        Precision("bfloat16", "bfloat16", 8, 2.0**-24, 2.0**-8),
    )
}


_SHORT_NAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def precision_named(name: str) -> Precision:
    key = name.strip().lower()
    key = _SHORT_NAMES.get(key, key)
    if key not in PRECISIONS:
        raise ConvspecError(f"unknown dtype {name!r}. {suggest(name, PRECISIONS)}")
    return PRECISIONS[key]


def dtype_names(names: Iterable[str]) -> list[str]:
    """
    >>> dtype_names(["FP16, bf16", "float16"])
    ['float16', 'bfloat16']
    """
    return list(dict.fromkeys(precision_named(name).name for name in listed_names(names)))
