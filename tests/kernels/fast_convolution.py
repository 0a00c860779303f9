"""Correct float32 convolutions whose rounding is nothing like the direct sum's."""

import numpy as np
import scipy.fft

DTYPES = ["float32"]
SUPPORTS = {"conv2d": "K == 3"}

INPUT = np.float32(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL = np.float32([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.float32([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def conv2d(x, weight, *, padding):
    """Winograd F(4x4, 3x3)."""
    size = [length + 2 * p - 2 for length, p in zip(x.shape[2:], padding)]
    padded = np.pad(x, [(0, 0), (0, 0)] + [(p, p + -m % 4) for p, m in zip(padding, size)])
    tiles = np.lib.stride_tricks.sliding_window_view(padded, (6, 6), (2, 3))[:, :, ::4, ::4]
    products = np.einsum("ncijab,ocab->noijab", INPUT @ tiles @ INPUT.T, KERNEL @ weight @ KERNEL.T)
    y = (OUTPUT @ products @ OUTPUT.T).transpose(0, 1, 2, 4, 3, 5)
    return y.reshape(*y.shape[:2], 4 * y.shape[2], -1)[:, :, : size[0], : size[1]]


def conv1d(x, weight, *, stride, padding, dilation):
    """By FFT."""
    padded = np.pad(x, [(0, 0), (0, 0), padding * 2])
    spread = np.zeros((*weight.shape[:2], (weight.shape[2] - 1) * dilation[0] + 1), x.dtype)
    spread[..., :: dilation[0]] = weight
    length = padded.shape[2]
    spectrum = np.einsum("ncf,ocf->nof", scipy.fft.rfft(padded), scipy.fft.rfft(spread, length).conj())
    return scipy.fft.irfft(spectrum, length)[..., : length - spread.shape[2] + 1 : stride[0]]
