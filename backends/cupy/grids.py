"""Affine grids, and sampling at a grid."""

from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import dense, three_axes, widened, zero_sums
from convspec.backends.cupy.sources import sum_type
from convspec.backends.geometry import Sizes

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_OUTSIDE = ("zeros", "border", "reflection")
# About what a large card keeps resident.
_THREADS_TO_FILL_A_GPU = 2**18


def channel_run(positions: int, channels: int) -> tuple[int, int]:
    """How many channels each thread takes, and the threads that makes.

    Small maps are split by channel too.
    """
    run = min(max(positions * channels // _THREADS_TO_FILL_A_GPU, 4), channels)
    return run, positions * -(-channels // run)


@dataclass
class AffineGrid:
    device: Device
    theta: DeviceArray
    size: Sizes
    align_corners: bool

    def forward(self) -> DeviceArray:
        batch, rank, positions = len(self.theta), len(self.size), prod(self.size)
        grid = self.device.empty((batch, positions, rank), self.theta.dtype)
        options = three_axes(self.size, 1), self.align_corners
        self.device.launch("affine_grid", batch * positions, self.theta, grid, *options, RANK=rank)
        return grid.reshape(batch, *self.size, rank)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        rank, positions = len(self.size), prod(self.size)
        points = self.device.empty((positions, rank + 1), sum_type(grad.dtype))
        options = three_axes(self.size, 1), self.align_corners
        self.device.launch("homogeneous_points", positions, points, *options, RANK=rank)
        return {
            "theta": widened(self.device, grad).reshape(len(grad), positions, rank).swapaxes(1, 2)
            @ points
        }


class GridSample:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        mode: str,
        padding_mode: str,
        align_corners: bool,
        grid: DeviceArray = None,
        theta: DeviceArray = None,
        size: Sizes = (),
    ) -> None:
        """Takes either `grid`, or `theta` and `size`."""
        self.device, self.x, self.size = device, x, size or grid.shape[1:-1]
        self.affine = AffineGrid(device, theta, size, align_corners)
        self.flat_shape, self.grid_shape = (
            (*x.shape[:2], prod(self.size)),
            (len(x), prod(self.size), len(self.size)),
        )
        self.inputs = (
            x,
            None if grid is None else dense(device, grid).reshape(self.grid_shape),
            theta,
        )
        run, self.threads = channel_run(len(x) * prod(self.size), x.shape[1])
        outside = _OUTSIDE.index(padding_mode) + (padding_mode == "reflection" and align_corners)
        self.options = three_axes(self.size, 1), run, outside, align_corners
        self.variant = {"RANK": len(self.size), "TAPS": _TAPS[mode]}

    def forward(self) -> DeviceArray:
        y = self.device.empty(self.flat_shape, self.x.dtype)
        self.device.launch(
            "grid_sample", self.threads, *self.inputs, y, *self.options, **self.variant
        )
        return y.reshape(self.x.shape[:2] + self.size)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx, dgrid = (
            zero_sums(self.device, shape, grad.dtype) for shape in (self.x.shape, self.grid_shape)
        )
        tensors = dense(self.device, grad).reshape(self.flat_shape), *self.inputs, dx, dgrid
        self.device.launch(
            "grid_sample_backward", self.threads, *tensors, *self.options, **self.variant
        )
        if self.affine.theta is not None:
            return {"x": dx} | self.affine.backward(dgrid)
        return {"x": dx, "grid": dgrid.reshape(len(dx), *self.size, len(self.size))}
