"""Operators and modes that PyTorch lacks, composed from its own operations.

They compute in float32 at least, because 16-bit coordinates cannot address an image.
"""

from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import torch
import torch.nn.functional as F

from convspec.backends import sphere
from convspec.backends.geometry import Sizes, nearest_map, resize_map

Tensor = Any


def widened(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def widen(value: Any) -> Any:
        is_float = torch.is_tensor(value) and value.is_floating_point()
        return value.to(torch.promote_types(value.dtype, torch.float32)) if is_float else value

    @wraps(function)
    def wrapper(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(
            widen(x), *map(widen, args), **{key: widen(value) for key, value in kwargs.items()}
        ).to(x.dtype)

    return wrapper


def count_to(stop: int, like: Tensor) -> Tensor:
    return torch.arange(stop, dtype=like.dtype, device=like.device)


def sample_pixels(x: Tensor, rows: Tensor, columns: Tensor, padding_mode: str) -> Tensor:
    """Bilinear samples of (N, C, H, W) at positions in pixels, shaped (N, h, w)."""
    grid = [
        (2 * at + 1) / length - 1
        for at, length in zip(torch.broadcast_tensors(columns, rows), x.shape[:1:-1])
    ]
    return F.grid_sample(
        x, torch.stack(grid, dim=-1), "bilinear", padding_mode, align_corners=False
    )


@widened
def spatial_transform2d(
    x: Tensor,
    theta: Tensor,
    *,
    size: Sizes,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    # Broadcasting, because affine_grid's matrix product may round the coordinates to TF32.
    rows, columns = (
        (2 * count_to(length, x) + 1 - length) / max(length - align_corners, 1) for length in size
    )
    by_column, by_row, shift = theta[:, None, None].unbind(-1)
    grid = by_column * columns[:, None] + by_row * rows[:, None, None] + shift
    return F.grid_sample(x, grid, mode, padding_mode, align_corners)


@widened
def deform_resample2d(x: Tensor, offset: Tensor) -> Tensor:
    height, width = x.shape[2:]
    down, right = offset.reshape(-1, 2, height, width).unbind(1)
    rows, columns = down + count_to(height, x)[:, None], right + count_to(width, x)
    return sample_pixels(x.reshape(-1, 1, height, width), rows, columns, "border").reshape(x.shape)


@widened
def irregular_conv2d(
    x: Tensor,
    positions: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    stride: Sizes = (1, 1),
    groups: int = 1,
) -> Tensor:
    rows, columns = (count_to(length, x)[::step] for length, step in zip(x.shape[2:], stride))
    down, right = positions[..., None, None].unbind(2)
    at_rows, at_columns = (
        part.flatten(1, 2)
        for part in torch.broadcast_tensors(down + rows[:, None], right + columns)
    )
    # Each channel has its own grid and the batch shares it, so the two axes swap roles.
    samples = sample_pixels(x.transpose(0, 1), at_rows, at_columns, "zeros").transpose(0, 1)
    samples = samples.reshape(len(x), prod(positions.shape[:2]), len(rows), len(columns))
    return F.conv2d(samples, weight.flatten(1)[..., None, None], bias, groups=groups)


def _cubic_weights(t: Tensor) -> list[Tensor]:
    near = [(1.25 * r - 2.25) * r * r + 1 for r in (t, 1 - t)]
    far = [-0.75 * (((r - 5) * r + 8) * r - 4) for r in (t + 1, 2 - t)]
    return [far[0], *near, far[1]]


@widened
def resize_by_taps(x: Tensor, size: Sizes, mode: str, coordinates: str) -> Tensor:
    # Shrinking axes go first, so that no intermediate is larger than both ends.
    for axis, (length, target) in sorted(
        enumerate(zip(x.shape[2:], size), 2), key=lambda item: item[1][1] / item[1][0]
    ):
        step, shift, divisor = (nearest_map if mode == "nearest" else resize_map)(
            length, target, coordinates
        )
        scaled = torch.arange(target, device=x.device) * step + shift
        t = (scaled % divisor).to(x.dtype).reshape((-1,) + (1,) * (x.ndim - 1 - axis)) / divisor
        weights = _cubic_weights(t) if mode == "cubic" else [1 - t, t] if mode == "linear" else [1]
        first = scaled // divisor - int(mode == "cubic")
        x = sum(
            x.index_select(axis, (first + k).clamp(0, length - 1)) * weight
            for k, weight in enumerate(weights)
        )
    return x


@widened
def graph_conv(
    x: Tensor,
    edge_index: Tensor,
    weight: Tensor,
    *,
    bias: Tensor = None,
    edge_weight: Tensor = None,
    add_self_loops: bool = True,
    improved: bool = False,
) -> Tensor:
    sources, targets = edge_index
    weights = x.new_ones(len(sources)) if edge_weight is None else edge_weight
    added = x.new_full((len(x),), add_self_loops * (1 + improved)).index_fill(
        0, sources[sources == targets], 0
    )
    degree = added.index_add(0, targets, weights)
    scale = degree.where(degree > 0, torch.inf).rsqrt()[:, None]
    mixed = x @ weight * scale
    y = (mixed * added[:, None]).index_add(0, targets, mixed[sources] * weights[:, None]) * scale
    return y if bias is None else y + bias


@widened
def spherical_conv(
    x: Tensor, points: Tensor, weight: Tensor, *, bias: Tensor = None, bandwidth: int | None = None
) -> Tensor:
    bandwidth = bandwidth or x.shape[2] // 2
    grid, areas, rotations = map(
        x.new_tensor, (*sphere.input_grid(x.shape[2]), sphere.rotations(bandwidth))
    )
    spectrum = x.flatten(2) @ (torch.stack(list(sphere.harmonics(grid, bandwidth))) * areas).T
    rotated = (rotations[..., None] * sphere.directions(torch, *points.T)).sum(2)
    filtered = torch.einsum("nch,ocp->nohp", spectrum, weight)
    y = torch.einsum(
        "nohp,hrp->nor", filtered, torch.stack(list(sphere.harmonics(rotated, bandwidth)))
    )
    return (y if bias is None else y + bias[:, None]).unflatten(2, (2 * bandwidth,) * 3)
