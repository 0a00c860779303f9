"""Spherical convolution through spherical harmonics, a chunk of rotations at a time."""

from collections.abc import Iterator

from convspec.backends import sphere
from convspec.backends.cupy.moving import (
    chunks,
    converted,
    copy_into,
    dense,
    length_of,
    planes,
    widened,
)
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import bias_gradient, multiply


class SphericalConv:
    def __init__(
        self, plan: Plan, x: View, points: View, weight: View, bias: View | None, bandwidth: int
    ) -> None:
        self.plan = plan
        self.x = x
        self.points = points
        self.bias = bias
        self.bandwidth = bandwidth
        self.harmonics = bandwidth**2
        self.sums = sum_type(x.dtype)
        self.weight_shape = weight.shape
        # (channel, output and point).
        self.filters = widened(plan, weight.swapaxes(0, 1)).reshape(x.shape[1], -1)
        self.rotations = plan.table(sphere.rotations(bandwidth), self.sums)
        grid, areas = (plan.table(table, self.sums) for table in sphere.input_grid(x.shape[2]))
        self.analysis = plan.empty((self.harmonics, len(areas)), self.sums)
        plan.launch("weighted_harmonics", len(areas), grid, areas, self.analysis, bandwidth)
        signal = planes(plan, widened(plan, x)).swapaxes(1, 2)
        spectrum = plan.empty((len(x), self.harmonics, x.shape[1]), self.sums)
        multiply(plan, self.analysis, signal, spectrum)
        # (item and harmonic, channel).
        self.spectrum = spectrum.reshape(len(x) * self.harmonics, x.shape[1])

    def _evaluations(self) -> Iterator[tuple[slice, View]]:
        """Each chunk of rotations, and its matrix of (harmonic and point, rotation)."""
        rows = self.harmonics * len(self.points)
        parts = chunks(self.plan, self.rotations.shape[1], rows * self.sums.itemsize)
        room = self.plan.empty((self.harmonics, len(self.points), length_of(parts[0])), self.sums)
        for chunk in parts:
            values = room[..., : length_of(chunk)]
            tensors = self.points, self.rotations[:, chunk], values
            self.plan.launch("rotated_harmonics", values[0].size, *tensors, self.bandwidth)
            yield chunk, values.reshape(rows, length_of(chunk))

    def forward(self) -> View:
        plan = self.plan
        batch = len(self.x)
        outputs, _, points = self.weight_shape
        filtered = plan.empty((len(self.spectrum), outputs * points), self.sums)
        multiply(plan, self.spectrum, self.filters, filtered)
        by_output = filtered.reshape(batch, self.harmonics, outputs, points).swapaxes(1, 2)
        filtered = dense(plan, by_output).reshape(batch * outputs, self.harmonics * points)
        y = plan.empty((batch, outputs, *(2 * self.bandwidth,) * 3), self.sums)
        if self.bias is not None:
            copy_into(plan, y, self.bias[:, None, None, None])
        rows = y.reshape(batch * outputs, self.rotations.shape[1])
        for chunk, evaluation in self._evaluations():
            multiply(plan, filtered, evaluation, rows[:, chunk], adds=self.bias is not None)
        return converted(plan, y, self.x.dtype)

    def backward(self, grad: View) -> dict[str, View]:
        plan = self.plan
        batch = len(self.x)
        outputs, channels, points = self.weight_shape
        incoming = widened(plan, grad).reshape(batch * outputs, self.rotations.shape[1])
        by_filtered = plan.zeros((len(incoming), self.harmonics * points), self.sums)
        for chunk, evaluation in self._evaluations():
            multiply(plan, incoming[:, chunk], evaluation.transpose(), by_filtered, adds=True)
        by_harmonic = by_filtered.reshape(batch, outputs, self.harmonics, points).swapaxes(1, 2)
        by_filtered = dense(plan, by_harmonic).reshape(len(self.spectrum), outputs * points)

        by_spectrum = plan.empty(self.spectrum.shape, self.sums)
        multiply(plan, by_filtered, self.filters.transpose(), by_spectrum)
        by_channel = by_spectrum.reshape(batch, self.harmonics, channels).swapaxes(1, 2)
        dx = plan.empty(self.x.shape, self.sums)
        multiply(plan, by_channel, self.analysis, planes(plan, dx))
        by_filters = plan.zeros(self.filters.shape, self.sums)
        multiply(plan, self.spectrum.transpose(), by_filtered, by_filters, adds=True)
        dweight = by_filters.reshape(channels, outputs, points).swapaxes(0, 1)
        return {"x": dx, "weight": dweight} | bias_gradient(plan, grad, self.bias)
