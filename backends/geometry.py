"""Sizes and index maps, worked out apart from the spec so that the built-in backends' agreement
with it is evidence."""

from collections.abc import Mapping
from typing import Any

Sizes = tuple[int, ...]


def spans(kernel: Sizes, dilation: Sizes) -> Sizes:
    """The length of input that each window covers."""
    return tuple((k - 1) * d + 1 for k, d in zip(kernel, dilation))


def window_counts(
    size: Sizes, kernel: Sizes, stride: Sizes, before: Sizes, after: Sizes, dilation: Sizes
) -> Sizes:
    return tuple(
        len(range(-p, length + e - span + 1, s))
        for length, span, s, p, e in zip(size, spans(kernel, dilation), stride, before, after)
    )


def pooled_size(
    size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Sizes:
    after = tuple(p + ceil_mode * (s - 1) for p, s in zip(padding, stride))
    counts = window_counts(size, kernel, stride, padding, after, dilation)
    # A last window that starts past the input is dropped.
    return tuple(
        m - (ceil_mode and (m - 1) * s - p >= length)
        for m, s, p, length in zip(counts, stride, padding, size)
    )


def uncropped_size(
    size: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, output_padding: Sizes
) -> Sizes:
    """The size of a transposed convolution before its padding is cut off."""
    return tuple(
        (length - 1) * s + span + extra
        for length, s, span, extra in zip(size, stride, spans(kernel, dilation), output_padding)
    )


def resize_map(length: int, target: int, coordinates: str) -> tuple[int, int, int]:
    """Output i reads position (step * i + shift) / divisor. As integers, so that ties are exact."""
    if coordinates == "half_pixel":
        return 2 * length, length - target, 2 * target
    return (
        (length - 1, 0, max(target - 1, 1))
        if coordinates == "align_corners"
        else (length, 0, target)
    )


def nearest_map(length: int, target: int, coordinates: str) -> tuple[int, int, int]:
    """The same for nearest resizing, in which the pixel is the position rounded down."""
    step, shift, divisor = resize_map(length, target, coordinates)
    return (
        (step, shift, divisor)
        if coordinates == "asymmetric"
        else (2 * step, 2 * shift + divisor, 2 * divisor)
    )


def geometry_along(axis: int, geometry: Mapping[str, Sizes]) -> dict[str, Any]:
    """The attributes of a 2-D transposed convolution that works along one axis and leaves the other
    alone."""
    return {
        name: tuple(
            value if other == axis else int(name in ("stride", "dilation"))
            for other, value in enumerate(values)
        )
        for name, values in geometry.items()
    }


def as_blocks(x: Any, block_size: int, mode: str) -> Any:
    """(N, C, H, W) as (N, O, H, row in block, W, column in block). A view, if x is contiguous."""
    batch, channels, *size = x.shape
    block, outputs = (block_size, block_size), channels // block_size**2
    if mode == "crd":
        return x.reshape(batch, outputs, *block, *size).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, *block, outputs, *size).transpose(0, 3, 4, 1, 5, 2)
