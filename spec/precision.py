"""The five dtypes, and how much rounding each is allowed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convspec.spec.errors import ConvspecError, suggest

Array = NDArray[Any]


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
    floor_units: int = 256
    """Winograd and FFT smear rounding error across a tile; this many units of the data's scale admit them."""
    exact_ties: bool = False
    """A quotient of whole numbers that lies on a jump must be rounded as in exact arithmetic."""

    @cached_property
    def _limits(self) -> Any:
        if self.stored_as != "bfloat16":
            return np.finfo(self.stored_as)
        # Imported on use: it takes half a second, in the checker and again in each worker.
        import ml_dtypes

        return ml_dtypes.finfo(ml_dtypes.bfloat16)

    @cached_property
    def storage(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._limits.dtype
        return dtype

    @cached_property
    def largest(self) -> float:
        return float(self._limits.max)

    @cached_property
    def smallest(self) -> float:
        return float(self._limits.smallest_subnormal)

    def round(self, values: Array) -> Array:
        """The nearest finite values of this type, in its storage dtype."""
        if self.name == "tf32":
            fraction, exponent = np.frexp(values)
            values = np.ldexp(np.rint(fraction * 2.0**self.bits), exponent - self.bits)
        return np.asarray(np.clip(values, -self.largest, self.largest)).astype(self.storage)


PRECISIONS = {
    precision.name: precision
    for precision in (
        # Twice the unit roundoff, because the spec's own float64 arithmetic rounds as much as the backend's.
        Precision("float64", "float64", 53, 2.0**-52),
        Precision("float32", "float32", 24, 2.0**-24),
        # Tensor cores may truncate their operands, which costs twice what rounding does.
        Precision("tf32", "float32", 11, 2.0**-24, 2.0**-10),
        Precision("float16", "float16", 11, 2.0**-24, 2.0**-11),
        Precision("bfloat16", "bfloat16", 8, 2.0**-24, 2.0**-8),
    )
}


def precision_named(name: str) -> Precision:
    if name.lower() not in PRECISIONS:
        raise ConvspecError(f"unknown dtype {name!r}. {suggest(name, PRECISIONS)}")
    return PRECISIONS[name.lower()]
