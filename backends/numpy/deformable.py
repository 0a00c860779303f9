"""Deformable convolution: one sparse product to sample, then one dense product."""

from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.convolution import add_bias, bias_gradient
from convspec.backends.numpy.sampling import Sampler, from_rows, linear_taps, to_rows
from convspec.spec.precision import Array


class _Deformation:
    """Samples are ordered (item, row, column, tap, offset group), so that they reshape into channels-last columns."""

    def __init__(
        self,
        x: Array,
        offset: Array,
        weight: Array,
        mask: Array | None,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        offset_groups: int,
    ) -> None:
        batch, channels, *size = x.shape
        kernel, self.counts = weight.shape[2:], offset.shape[2:]
        self.groups, self.taps = groups, prod(kernel)
        self.sample_shape = (batch, *self.counts, self.taps, offset_groups)
        self.rows = to_rows(x.reshape(batch * offset_groups, channels // offset_groups, *size))
        self.scale = None if mask is None else self._by_sample(mask)
        self.matrices = np.moveaxis(weight, 1, -1).reshape(groups, len(weight) // groups, -1)

        taps = []
        for axis in range(2):
            tap, window = np.indices(kernel)[axis], np.indices(self.counts)[axis]
            regular = window[..., None, None] * stride[axis] - padding[axis] + tap.reshape(-1, 1) * dilation[axis]
            position = self._by_sample(offset[:, axis::2]).reshape(self.sample_shape) + regular.astype(x.dtype)
            taps.append(linear_taps(position).zero_outside(size[axis]))
        planes = np.arange(batch * offset_groups).reshape(batch, 1, 1, 1, offset_groups)
        self.sampler = Sampler(taps, tuple(size), np.broadcast_to(planes, self.sample_shape).reshape(-1), planes.size)

    def _by_sample(self, per_tap: Array) -> Array:
        batch, *counts, taps, offset_groups = self.sample_shape
        return per_tap.reshape(batch, offset_groups, taps, *counts).transpose(0, 3, 4, 2, 1).reshape(-1)

    def by_tap(self, per_sample: Array) -> Array:
        """(components, samples) as (item, offset group, tap, component, row, column)."""
        return per_sample.reshape(len(per_sample), *self.sample_shape).transpose(1, 5, 4, 0, 2, 3)

    def to_columns(self, samples: Array) -> Array:
        """(group, position, tap and channel)."""
        positions, width = prod(self.sample_shape[:3]), self.matrices.shape[2]
        split = samples.reshape(positions, self.taps, self.groups, width // self.taps)
        return split.transpose(2, 0, 1, 3).reshape(self.groups, positions, width)

    def from_columns(self, columns: Array) -> Array:
        groups, positions, width = columns.shape
        split = columns.reshape(groups, positions, self.taps, width // self.taps)
        return split.transpose(1, 2, 0, 3).reshape(-1, self.rows.shape[1])


def conv(
    x: Array,
    offset: Array,
    weight: Array,
    bias: Array | None,
    mask: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    offset_groups: int,
) -> Array:
    plan = _Deformation(x, offset, weight, mask, stride, padding, dilation, groups, offset_groups)
    y = plan.to_columns(plan.sampler.matrix(plan.scale) @ plan.rows) @ plan.matrices.mT
    return add_bias(from_rows(y.swapaxes(0, 1).reshape(-1, len(weight)), plan.counts), bias)


def conv_backward(
    grad: Array,
    x: Array,
    offset: Array,
    weight: Array,
    bias: Array | None,
    mask: Array | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    offset_groups: int,
) -> dict[str, Array]:
    plan = _Deformation(x, offset, weight, mask, stride, padding, dilation, groups, offset_groups)
    grad_rows = to_rows(grad).reshape(-1, groups, len(weight) // groups).swapaxes(0, 1)
    grad_samples = plan.from_columns(grad_rows @ plan.matrices)
    matrix = plan.sampler.matrix()
    samples = matrix @ plan.rows
    gradients = {"bias": bias_gradient(grad)}
    if mask is not None and plan.scale is not None:
        gradients["mask"] = plan.by_tap(np.vecdot(samples, grad_samples)[None]).reshape(mask.shape)
        samples *= plan.scale[:, None]
        grad_samples *= plan.scale[:, None]
    grad_weight = (grad_rows.mT @ plan.to_columns(samples)).reshape(len(weight), *weight.shape[2:], -1)
    return gradients | {
        "x": from_rows(matrix.T @ grad_samples, x.shape[2:]).reshape(x.shape),
        "offset": plan.by_tap(plan.sampler.position_gradient(plan.rows, grad_samples)).reshape(offset.shape),
        "weight": np.moveaxis(grad_weight, -1, 1),
    }


def _as_deformable(x: Array, positions: Array, weight: Array, stride: Sizes, groups: int) -> dict[str, Any]:
    """An irregular convolution is a deformable one whose taps all start at the window's centre."""
    counts = tuple(-(-length // step) for length, step in zip(x.shape[2:], stride))
    offset = np.broadcast_to(positions.reshape(-1, 1, 1), (len(x), positions.size, *counts))
    tensors = {"x": x, "offset": offset, "weight": weight[:, :, None], "mask": None}
    return tensors | {
        "stride": stride,
        "padding": (0, 0),
        "dilation": (0, 0),
        "groups": groups,
        "offset_groups": x.shape[1],
    }


def irregular(x: Array, positions: Array, weight: Array, bias: Array | None, stride: Sizes, groups: int) -> Array:
    return conv(bias=bias, **_as_deformable(x, positions, weight, stride, groups))


def irregular_backward(
    grad: Array, x: Array, positions: Array, weight: Array, bias: Array | None, stride: Sizes, groups: int
) -> dict[str, Array]:
    gradients = conv_backward(grad, bias=bias, **_as_deformable(x, positions, weight, stride, groups))
    by_position = gradients.pop("offset").sum(axis=(0, 2, 3)).reshape(positions.shape)
    return gradients | {"positions": by_position, "weight": gradients["weight"][:, :, 0]}


def _resampler(x: Array, offset: Array) -> Sampler:
    size, planes = x.shape[2:], prod(x.shape[:2])
    taps = [
        linear_taps(offset[:, axis::2] + np.indices(size, x.dtype)[axis]).repeat_edge(size[axis]) for axis in range(2)
    ]
    return Sampler(taps, size, np.arange(planes).repeat(prod(size)), planes)


def resample(x: Array, offset: Array) -> Array:
    return np.reshape(_resampler(x, offset).matrix() @ x.reshape(-1), x.shape)


def resample_backward(grad: Array, x: Array, offset: Array) -> dict[str, Array]:
    sampler = _resampler(x, offset)
    by_position = sampler.position_gradient(x.reshape(-1, 1), grad.reshape(-1, 1)).reshape(2, *x.shape)
    dx = (sampler.matrix().T @ grad.reshape(-1)).reshape(x.shape)
    return {"x": dx, "offset": np.moveaxis(by_position, 0, 2).reshape(offset.shape)}
