"""Resizing, and rearranging channels into pixels."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.grids import channel_runs
from convspec.backends.cupy.moving import copied, copy_into, dense, three_axes
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.geometry import Sizes, as_blocks, nearest_map, resize_map

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# LINES in kernels/resizing.cu.
_LINES_PER_THREAD = 8
# A position is a quotient of up to about four times the product of the two lengths.
_LARGEST_NARROW_PRODUCT = 2**26


class Resize:
    """With a reduction, this is bilinear additive upsampling."""

    def __init__(
        self,
        plan: Plan,
        x: View,
        size: Sizes,
        coordinates: str,
        mode: str = "linear",
        reduction: int = 1,
    ) -> None:
        self.plan = plan
        self.x = x
        self.size = size
        self.reduction = reduction
        self.taps = _TAPS[mode]
        lengths = list(zip(x.shape[2:], size))
        position_map = nearest_map if mode == "nearest" else resize_map
        self.maps = [position_map(*pair, coordinates) for pair in lengths]
        self.is_wide = max(map(prod, lengths)) >= _LARGEST_NARROW_PRODUCT

    def forward(self) -> View:
        x = self.x
        y = self.plan.empty((len(x), x.shape[1] // self.reduction, *self.size), x.dtype)
        if x.is_dense:
            # Every item has the same taps, so the batch counts as more channels.
            x = x.reshape(1, prod(x.shape[:2]), *x.shape[2:])
        flat = y.reshape(len(x), x.shape[1] // self.reduction, prod(self.size))
        threads, runs = channel_runs(*flat.shape)
        geometry = [three_axes(values, 1) for values in (self.size, *zip(*self.maps))]
        self.plan.launch(
            "resize",
            threads,
            x,
            flat,
            runs,
            self.reduction,
            *geometry,
            is_wide=self.is_wide,
            RANK=len(self.size),
            TAPS=self.taps,
        )
        return y

    def backward(self, grad: View) -> dict[str, View]:
        # Axes that shrink go first, so that nothing in between is larger than both ends.
        axes = sorted(range(2, grad.ndim), key=lambda axis: self.x.shape[axis] > grad.shape[axis])
        dx = dense(self.plan, grad)
        for axis in axes:
            shape = (*dx.shape[:axis], self.x.shape[axis], *dx.shape[axis + 1 :])
            dtype = grad.dtype if axis == axes[-1] else sum_type(grad.dtype)
            dx = self._adjoint_along(axis, dx, self.plan.empty(shape, dtype))
        if self.reduction > 1:
            repeated = (*dx.shape[:2], self.reduction, *dx.shape[2:])
            dx = copied(self.plan, dx[:, :, None].broadcast_to(repeated)).reshape(*self.x.shape)
        return {"x": dx}

    def _adjoint_along(self, axis: int, grad: View, dx: View) -> View:
        outer = prod(dx.shape[:axis])
        inner = prod(dx.shape[axis + 1 :])
        tensors = (view.reshape(outer, view.shape[axis], inner) for view in (grad, dx))
        threads = -(-outer // _LINES_PER_THREAD) * dx.shape[axis] * inner
        self.plan.launch(
            "resize_adjoint",
            threads,
            *tensors,
            *self.maps[axis - 2],
            is_wide=self.is_wide,
            TAPS=self.taps,
        )
        return dx


@dataclass
class DepthToSpace:
    plan: Plan
    x: View
    block_size: int
    mode: str

    def forward(self) -> View:
        # Splitting one axis needs no copy, whatever the layout.
        y = copied(self.plan, as_blocks(self.x, self.block_size, self.mode))
        return y.reshape(*y.shape[:2], prod(y.shape[2:4]), prod(y.shape[4:]))

    def backward(self, grad: View) -> dict[str, View]:
        dx = self.plan.empty(self.x.shape, grad.dtype)
        blocks = as_blocks(dx, self.block_size, self.mode)
        copy_into(self.plan, blocks, grad.reshape(*blocks.shape))
        return {"x": dx}
