"""The deformable RoI operators, composed from PyTorch's own operations."""

from math import prod

import torch

from convspec.backends.geometry import Sizes
from convspec.backends.torch.composed import Tensor, count_to, widened


def _pooled(x: Tensor, plane: Tensor, positions: list[Tensor], shares: list[Tensor]) -> Tensor:
    """Weighted sums of bilinear samples of (planes, H, W, C).

    `plane` has one entry for each bin. The positions and shares along each axis have one more axis,
    for the samples.
    """
    taps = []
    for position, share, length in zip(positions, shares, x.shape[1:3]):
        position = position.clamp(0, length - 1)
        low = position.detach().floor()
        weight = torch.cat([share * (low + 1 - position), share * (position - low)], dim=-1)
        taps.append((torch.cat([low, low + 1], dim=-1).long().clamp(max=length - 1), weight))
    (rows, row_weights), (columns, column_weights) = taps
    pixels = (plane[..., None, None] * x.shape[1] + rows[..., None]) * x.shape[2] + columns[
        ..., None, :
    ]
    weights = row_weights[..., None] * column_weights[..., None, :]
    bags, per_bag = (
        part.flatten(-2).flatten(0, -2) for part in torch.broadcast_tensors(pixels, weights)
    )
    sums = torch.nn.functional.embedding_bag(
        bags, x.flatten(0, 2), per_sample_weights=per_bag, mode="sum"
    )
    return sums.reshape(*pixels.shape[:-2], x.shape[3])


def _bin_numbers(output_size: Sizes, device: torch.device) -> list[Tensor]:
    return list(
        torch.meshgrid(
            *(torch.arange(count, device=device) for count in output_size), indexing="ij"
        )
    )


@widened
def deform_roi_pool(
    x: Tensor,
    rois: Tensor,
    offset: Tensor,
    *,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    boxes, positions, shares = rois[:, :, None, None, None] * spatial_scale, [], []
    for axis, number in enumerate(_bin_numbers(output_size, x.device)):
        extent = boxes[:, 4 - axis] - boxes[:, 2 - axis]
        pitch = extent / output_size[axis]
        counts = torch.full_like(pitch, sampling_ratio) if sampling_ratio else pitch.ceil()
        sample, share = (
            count_to(max(int(counts.max()) if len(rois) else 0, 1), x),
            1 / counts.clamp(min=1),
        )
        start = boxes[:, 2 - axis] - 0.5 + gamma * extent * offset[:, 1 - axis, ..., None]
        positions.append(start + (number[..., None] + (sample + 0.5) * share) * pitch)
        shares.append(
            share
            * ((sample < counts) & (positions[axis] >= -1) & (positions[axis] <= x.shape[2 + axis]))
        )
    return _pooled(x.movedim(1, -1), rois[:, 0, None, None].long(), positions, shares).movedim(
        -1, 1
    )


@widened
def deform_ps_roi_pool(
    x: Tensor,
    rois: Tensor,
    offset: Tensor,
    *,
    output_size: Sizes,
    group_size: Sizes | None = None,
    spatial_scale: float = 1.0,
    samples_per_part: int = 1,
    gamma: float = 0.1,
) -> Tensor:
    group_size, classes, numbers = (
        group_size or output_size,
        offset.shape[1] // 2,
        _bin_numbers(output_size, x.device),
    )
    parts, cells = (
        [i * n // count for i, n, count in zip(numbers, grid, output_size)]
        for grid in (offset.shape[2:], group_size)
    )
    moves = offset[:, :, parts[0], parts[1]].unflatten(1, (classes, 2))[..., None]
    boxes, positions, shares = (
        (rois.trunc() + (2 * rois.frac()).trunc())[:, :, None, None, None, None],
        [],
        [],
    )
    for axis, number in enumerate(numbers):
        extent = ((boxes[:, 4 - axis] + 1 - boxes[:, 2 - axis]) * spatial_scale).clamp(min=0.1)
        start = boxes[:, 2 - axis] * spatial_scale - 0.5 + gamma * extent * moves[:, :, 1 - axis]
        steps = number[..., None] + count_to(samples_per_part, x) / samples_per_part
        positions.append(start + steps * (extent / output_size[axis]))
        kept = ((positions[axis] >= -0.5) & (positions[axis] <= x.shape[2 + axis] - 0.5)).to(
            x.dtype
        )
        shares.append(kept / kept.sum(-1, keepdim=True).clamp(min=1))
    planes = x.unflatten(1, (classes, -1, prod(group_size))).movedim(2, -1).flatten(0, 2)
    plane = (
        rois[:, 0, None, None, None].long() * classes
        + torch.arange(classes, device=x.device)[:, None, None]
    )
    plane = plane * prod(group_size) + cells[0] * group_size[1] + cells[1]
    return _pooled(planes, plane, positions, shares).movedim(-1, 2).flatten(1, 2)
