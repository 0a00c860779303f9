"""The JAX backend, for the operators that JAX has.

It only translates conventions, and autodiff gives the gradients.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.ndimage import map_coordinates

from convspec.backends.geometry import Sizes, pooled_size, spans
from convspec.backends.jax.compiling import with_backward

ARRAYS = "jax"
DTYPES = ["float32"]
# Its cubic is another one, and map_coordinates rounds halves away from zero.
SUPPORTS = {"resize": 'mode != "cubic"'}

Tensor = Any

_PADDING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _convolve(x: Tensor, weight: Tensor, bias: Tensor, **geometry: Any) -> Tensor:
    y = lax.conv_general_dilated(x, weight, precision=lax.Precision.HIGHEST, **geometry)
    return y if bias is None else y + bias.reshape((-1,) + (1,) * (x.ndim - 2))


def _conv(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    groups: int,
    padding_mode: str,
) -> Tensor:
    pads = list(zip(padding, padding_end))
    if padding_mode != "zeros":
        x, pads = (
            jnp.pad(x, [(0, 0), (0, 0), *pads], _PADDING_MODES[padding_mode]),
            [(0, 0)] * len(pads),
        )
    return _convolve(
        x,
        weight,
        bias,
        window_strides=stride,
        padding=pads,
        rhs_dilation=dilation,
        feature_group_count=groups,
    )


def _causal_conv1d(
    x: Tensor, weight: Tensor, *, bias: Tensor, state: Tensor, dilation: Sizes, groups: int
) -> Tensor:
    pads = [((weight.shape[2] - 1) * dilation[0] if state is None else 0, 0)]
    x = x if state is None else jnp.concatenate([state, x], axis=2)
    return _convolve(
        x,
        weight,
        bias,
        window_strides=(1,),
        padding=pads,
        rhs_dilation=dilation,
        feature_group_count=groups,
    )


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    kernel, reach = weight.shape[2:], spans(weight.shape[2:], dilation)
    swapped = (
        weight.reshape(groups, -1, *weight.shape[1:])
        .swapaxes(1, 2)
        .reshape(-1, len(weight) // groups, *kernel)
    )
    return _convolve(
        x,
        jnp.flip(swapped, range(2, x.ndim)),
        bias,
        window_strides=(1,) * len(kernel),
        padding=[
            (r - 1 - p, r - 1 - e + extra)
            for r, p, e, extra in zip(reach, padding, padding_end, output_padding)
        ],
        lhs_dilation=stride,
        rhs_dilation=dilation,
        feature_group_count=groups,
    )


def _max_pool(
    x: Tensor,
    *,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Tensor:
    size = pooled_size(x.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
    covered = [(m - 1) * s + span for m, s, span in zip(size, stride, spans(kernel_size, dilation))]
    pads = [
        (0, 0),
        (0, 0),
        *((p, max(c - p - length, 0)) for p, c, length in zip(padding, covered, x.shape[2:])),
    ]
    windows, strides, gaps = ((1, 1, *values) for values in (kernel_size, stride, dilation))
    return lax.reduce_window(x, -jnp.inf, lax.max, windows, strides, pads, window_dilation=gaps)


def _resize(x: Tensor, *, size: Sizes, mode: str) -> Tensor:
    return jax.image.resize(x, x.shape[:2] + size, mode, antialias=False)


def _grid_sample(x: Tensor, grid: Tensor, *, padding_mode: str, align_corners: bool) -> Tensor:
    lengths = jnp.array(x.shape[2:], grid.dtype)
    positions = ((grid[..., ::-1] + 1) * (lengths - align_corners) - (not align_corners)) / 2
    mode = {
        "zeros": "constant",
        "border": "nearest",
        "reflection": "mirror" if align_corners else "reflect",
    }
    read = partial(map_coordinates, order=1, mode=mode[padding_mode])
    return jax.vmap(jax.vmap(read, (0, None)))(x, list(jnp.moveaxis(positions, -1, 0)))


causal_conv1d, causal_conv1d_backward = with_backward(_causal_conv1d)
for _function in (_conv, _conv_transpose, _max_pool, _resize, _grid_sample):
    for _rank in (2, 3) if _function is _grid_sample else (1, 2, 3):
        _name = f"{_function.__name__[1:]}{_rank}d"
        globals()[_name], globals()[f"{_name}_backward"] = with_backward(_function)
