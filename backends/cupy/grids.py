"""Affine grids, and sampling at a grid."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.moving import dense, planes, three_axes, zero_sums
from convspec.backends.cupy.planning.launch import WARP
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import SUMMING_THREADS
from convspec.backends.geometry import Sizes

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_OUTSIDE = ("zeros", "border", "reflection")
# Several times what a large card keeps resident, so that the last wave is a small part.
_THREADS_TO_FILL_A_GPU = 2**20
# A thread works out its taps once, which takes as long as sampling a few channels.
_SHORTEST_RUN = 8


def channel_runs(batch: int, channels: int, positions: int) -> tuple[int, int]:
    """The threads, and how many of them share the channels of one position."""
    run = max(batch * channels * positions // _THREADS_TO_FILL_A_GPU, _SHORTEST_RUN)
    runs = -(-channels // run)
    return batch * runs * positions, runs


@dataclass
class AffineGrid:
    plan: Plan
    theta: View
    size: Sizes
    align_corners: bool

    def _launch(self, kernel: str, threads: int, *arguments: View | int) -> None:
        options = three_axes(self.size, 1), self.align_corners
        self.plan.launch(kernel, threads, *arguments, *options, RANK=len(self.size))

    def forward(self) -> View:
        batch = len(self.theta)
        grid = self.plan.empty((batch, prod(self.size), len(self.size)), self.theta.dtype)
        self._launch("affine_grid", batch * prod(self.size), self.theta, grid)
        return grid.reshape(batch, *self.size, len(self.size))

    def backward(self, grad: View) -> dict[str, View]:
        batch = len(grad)
        positions = prod(self.size)
        grad = dense(self.plan, grad).reshape(batch, positions, len(self.size))
        dtheta = zero_sums(self.plan, self.theta.shape, grad.dtype)
        lanes = -(-min(positions, SUMMING_THREADS // max(batch, 1) + 1) // WARP) * WARP
        self._launch("affine_grid_backward", batch * lanes, grad, dtheta, lanes)
        return {"theta": dtheta}


class GridSample:
    def __init__(
        self,
        plan: Plan,
        x: View,
        mode: str,
        padding_mode: str,
        align_corners: bool,
        grid: View | None = None,
        theta: View | None = None,
        size: Sizes = (),
    ) -> None:
        """Takes either `grid`, or `theta` and `size`."""
        self.plan = plan
        self.x = x
        self.size = size if grid is None else grid.shape[1:-1]
        self.affine = None if theta is None else AffineGrid(plan, theta, size, align_corners)
        self.grid_shape = (len(x), prod(self.size), len(self.size))
        flat_grid = None if grid is None else dense(plan, grid).reshape(*self.grid_shape)
        self.inputs = x, flat_grid, theta
        self.threads, runs = channel_runs(len(x), x.shape[1], prod(self.size))
        outside = _OUTSIDE.index(padding_mode) + (padding_mode == "reflection" and align_corners)
        self.options = three_axes(self.size, 1), runs, outside, align_corners
        self.taps = _TAPS[mode]

    def _launch(self, kernel: str, *tensors: View | None) -> None:
        self.plan.launch(
            kernel, self.threads, *tensors, *self.options, RANK=len(self.size), TAPS=self.taps
        )

    def forward(self) -> View:
        y = self.plan.empty(self.x.shape[:2] + self.size, self.x.dtype)
        self._launch("grid_sample", *self.inputs, planes(self.plan, y))
        return y

    def backward(self, grad: View) -> dict[str, View]:
        dx = zero_sums(self.plan, self.x.shape, grad.dtype)
        dgrid = zero_sums(self.plan, self.grid_shape, grad.dtype)
        self._launch("grid_sample_backward", planes(self.plan, grad), *self.inputs, dx, dgrid)
        if self.affine:
            return {"x": dx} | self.affine.backward(dgrid)
        return {"x": dx, "grid": dgrid.reshape(len(dx), *self.size, len(self.size))}
