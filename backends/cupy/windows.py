"""The geometry of sliding windows."""

from dataclasses import dataclass

from convspec.backends.cupy.moving import three_axes
from convspec.backends.geometry import Sizes


@dataclass(frozen=True)
class Windows:
    counts: Sizes
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    @property
    def geometry(self) -> tuple[Sizes, ...]:
        """As the kernels take it, from `kernel` on."""
        values = (self.kernel, self.stride, self.padding, self.dilation)
        return tuple(map(three_axes, values, (1, 1, 0, 1)))
