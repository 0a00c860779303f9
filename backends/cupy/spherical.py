"""Spherical convolution through spherical harmonics, a chunk of rotations at a time."""

from collections.abc import Iterator

from convspec.backends import sphere
from convspec.backends.cupy.convolution import bias_gradient, store_columns
from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import chunks, widened, zero_sums


class SphericalConv:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        points: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        bandwidth: int,
    ) -> None:
        self.device, self.x, self.bias, self.bandwidth = device, x, bias, bandwidth
        self.points = sphere.directions(device.xp, *widened(device, points.T))
        tables = (*sphere.input_grid(x.shape[2]), sphere.rotations(bandwidth))
        grid, areas, self.rotations = (
            device.xp.asarray(table, self.points.dtype) for table in tables
        )
        self.analysis = self._harmonics(grid) * areas
        signal = widened(device, x).reshape(*x.shape[:2], len(areas))
        self.spectrum = self.analysis @ signal.swapaxes(1, 2)
        """(N, harmonics, C)."""
        self.matrices = widened(device, weight)

    def _harmonics(self, vectors: DeviceArray) -> DeviceArray:
        values = self.device.empty((self.bandwidth**2, vectors.shape[1]), vectors.dtype)
        self.device.launch("harmonics", vectors.shape[1], vectors, values, self.bandwidth)
        return values

    def _evaluations(self) -> Iterator[tuple[slice, DeviceArray]]:
        """Each chunk of rotations, and its matrix of (harmonics and points, rotations)."""
        rows = self.bandwidth**2 * self.points.shape[1]
        for first, width in chunks(self.device, self.rotations.shape[1], rows, self.x.dtype):
            chunk = slice(first, first + width)
            rotated = self.points.T @ self.rotations[:, chunk].swapaxes(1, 2)
            yield chunk, self._harmonics(rotated.reshape(3, -1)).reshape(rows, width)

    def forward(self) -> DeviceArray:
        batch, (outputs, _, points), rotations = (
            len(self.x),
            self.matrices.shape,
            self.rotations.shape[1],
        )
        filtered = (self.spectrum.reshape(-1, self.x.shape[1]) @ self.matrices).reshape(
            -1, self.bandwidth**2 * points
        )
        sums = self.device.empty((len(filtered), rotations), filtered.dtype)
        for chunk, evaluation in self._evaluations():
            sums[:, chunk] = filtered @ evaluation
        y = self.device.empty((batch, outputs, *(2 * self.bandwidth,) * 3), self.x.dtype)
        store_columns(self.device, sums, self.bias, y, 0)
        return y

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        batch, (outputs, channels, points), harmonics = (
            len(self.x),
            self.matrices.shape,
            self.bandwidth**2,
        )
        incoming = widened(self.device, grad.swapaxes(0, 1)).reshape(
            outputs * batch, self.rotations.shape[1]
        )
        by_filtered = zero_sums(self.device, (len(incoming), harmonics * points), grad.dtype)
        for chunk, evaluation in self._evaluations():
            by_filtered += incoming[:, chunk] @ evaluation.T
        by_filtered = by_filtered.reshape(outputs, batch * harmonics, points)
        by_spectrum = (
            (by_filtered @ self.matrices.swapaxes(1, 2)).sum(axis=0).reshape(self.spectrum.shape)
        )
        gradients = {
            "x": (by_spectrum.swapaxes(1, 2) @ self.analysis).reshape(self.x.shape),
            "weight": self.spectrum.reshape(batch * harmonics, channels).T @ by_filtered,
        }
        return gradients | bias_gradient(self.device, grad, self.bias)
