"""Deformable convolution: one sparse product to sample, then one dense product."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from convspec.backends.geometry import Sizes
from convspec.backends.numpy.blocks import BLOCK, blocks, by_items
from convspec.backends.numpy.convolution import add_bias, bias_gradient
from convspec.backends.numpy.sampling import Sampler, from_rows, linear_taps, row_dots, to_rows
from convspec.spec.numerics.precision import Array

# In elements. Smaller blocks would stay in a nearer cache, but each costs a sparse matrix.
_COLUMN_BLOCK = 2 * BLOCK


class _Deformation:
    """Samples are ordered (item, row, column, tap, offset group), so that they reshape into
    channels-last columns."""

    def __init__(
        self,
        x: Array,
        offset: Array,
        weight: Array,
        mask: Array | None,
        first_row: int,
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
        self._row_width = channels // offset_groups
        self.scale = None if mask is None else self._by_sample(mask)
        self._terms = weight[0].size

        taps = []
        for axis in range(2):
            tap = np.indices(kernel)[axis].reshape(-1, 1, 1) * dilation[axis]
            window = np.indices(self.counts, sparse=True)[axis] + first_row * (axis == 0)
            regular = (tap + window * stride[axis] - padding[axis]).astype(x.dtype)
            position = (
                offset[:, axis::2].reshape(batch, offset_groups, self.taps, *self.counts) + regular
            )
            taps.append(linear_taps(self._by_sample(position)).zero_outside(size[axis]))
        planes = np.arange(batch * offset_groups, dtype=np.int32).reshape(batch, 1, offset_groups)
        planes = planes.repeat(prod(self.counts) * self.taps, axis=1)
        self.sampler = Sampler(taps, tuple(size), planes.reshape(-1), batch * offset_groups)

    def _by_sample(self, per_tap: Array) -> Array:
        batch, *counts, taps, offset_groups = self.sample_shape
        return (
            per_tap.reshape(batch, offset_groups, taps, *counts)
            .transpose(0, 3, 4, 2, 1)
            .reshape(-1)
        )

    def by_tap(self, per_sample: Array) -> Array:
        """(components, samples) as (item, offset group, tap, component, row, column)."""
        return per_sample.reshape(len(per_sample), *self.sample_shape).transpose(1, 5, 4, 0, 2, 3)

    def to_columns(self, samples: Array) -> Array:
        """(group, position, tap and channel)."""
        positions, width = prod(self.sample_shape[:3]), self._terms
        split = samples.reshape(positions, self.taps, self.groups, width // self.taps)
        return split.transpose(2, 0, 1, 3).reshape(self.groups, positions, width)

    def from_columns(self, columns: Array) -> Array:
        groups, positions, width = columns.shape
        split = columns.reshape(groups, positions, self.taps, width // self.taps)
        return split.transpose(1, 2, 0, 3).reshape(-1, self._row_width)


def _in_blocks(
    function: Any, batched: dict[str, Array | None], offset: Array, weight: Array, **options: Any
) -> Any:
    columns = options["groups"] * weight[0].size * prod(offset.shape[2:])
    return by_items(function, batched | {"offset": offset}, columns, weight=weight, **options)


def conv(x: Array, bias: Array | None, mask: Array | None, **arguments: Any) -> Array:
    return add_bias(_in_blocks(_conv, {"x": x, "mask": mask}, **arguments), bias)


def conv_backward(
    grad: Array, x: Array, bias: Array | None, mask: Array | None, **arguments: Any
) -> dict[str, Array]:
    gradients = _in_blocks(_conv_backward, {"grad": grad, "x": x, "mask": mask}, **arguments)
    return {**gradients, "bias": bias_gradient(grad)}


def _in_row_blocks(
    x: Array, offset: Array, weight: Array, mask: Array | None, geometry: dict[str, Any]
) -> Iterator[tuple[slice, _Deformation]]:
    """A few rows of the output at a time."""
    per_row = len(x) * offset.shape[3] * geometry["groups"] * weight[0].size
    for part in blocks(offset.shape[2], per_row, _COLUMN_BLOCK):
        part_of_mask = None if mask is None else mask[:, :, part]
        yield (
            part,
            _Deformation(x, offset[:, :, part], weight, part_of_mask, part.start, **geometry),
        )


def _conv(x: Array, offset: Array, weight: Array, mask: Array | None, **geometry: Any) -> Array:
    rows = _pixel_rows(x, geometry["offset_groups"])
    y = np.empty((len(x), *offset.shape[2:], len(weight)), x.dtype)
    matrices = _matrices(weight, geometry["groups"])
    for part, plan in _in_row_blocks(x, offset, weight, mask, geometry):
        result = plan.to_columns(plan.sampler.matrix(plan.scale) @ rows) @ matrices.mT
        y[:, part] = result.swapaxes(0, 1).reshape(y[:, part].shape)
    return np.moveaxis(y, -1, 1)


def _matrices(weight: Array, groups: int) -> Array:
    """(group, output, tap and channel)."""
    return np.moveaxis(weight, 1, -1).reshape(groups, len(weight) // groups, -1)


def _pixel_rows(x: Array, offset_groups: int) -> Array:
    return to_rows(x.reshape(len(x) * offset_groups, x.shape[1] // offset_groups, *x.shape[2:]))


def _conv_backward(
    grad: Array, x: Array, offset: Array, weight: Array, mask: Array | None, **geometry: Any
) -> dict[str, Array]:
    rows = _pixel_rows(x, geometry["offset_groups"])
    matrices = _matrices(weight, geometry["groups"])
    by_rows = np.zeros_like(rows)
    by_matrices = np.zeros_like(matrices)
    gradients = {"offset": np.empty(offset.shape, x.dtype)}
    if mask is not None:
        gradients["mask"] = np.empty(mask.shape, x.dtype)
    for part, plan in _in_row_blocks(x, offset, weight, mask, geometry):
        grad_rows = to_rows(grad[:, :, part]).reshape(-1, *matrices.shape[:2]).swapaxes(0, 1)
        by_samples = plan.from_columns(grad_rows @ matrices)
        matrix = plan.sampler.matrix(plan.scale)
        by_matrices += grad_rows.mT @ plan.to_columns(matrix @ rows)
        by_rows += matrix.T @ by_samples
        by_sample = {"offset": plan.sampler.position_gradient(rows, by_samples)}
        if mask is not None:
            by_sample["offset"] *= plan.scale
            by_sample["mask"] = row_dots(plan.sampler.matrix() @ rows, by_samples)[None]
        for name, values in by_sample.items():
            target = gradients[name][:, :, part]
            target[...] = plan.by_tap(values).reshape(target.shape)
    dweight = by_matrices.reshape(len(weight), *weight.shape[2:], -1)
    dx = from_rows(by_rows, x.shape[2:]).reshape(x.shape)
    return gradients | {"x": dx, "weight": np.moveaxis(dweight, -1, 1)}
