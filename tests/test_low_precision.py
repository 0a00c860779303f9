"""Imprecise is told from wrong: the advice is tested, and a kernel that follows it is still
judged."""

import re

import pytest

from convspec import ConvspecError, check

WINOGRAD = """
from numpy.lib.stride_tricks import sliding_window_view
SUPPORTS = {{"conv2d": "K == {taps} and C <= 64 and O <= 64 and N <= 4 and L <= 40"}}
points = np.array({points}, float)
size = len(points) + 1
tile = size - {taps} + 1
def powers(count): return np.vstack([np.vander(points, count, True), np.eye(count)[-1]])
OUT, TAPS, INTO = map(np.float32, (powers(tile).T, powers({taps}), np.linalg.inv(powers(size)).T))
def conv2d(x, w):
    held, lengths = x.dtype, [length - {taps} + 1 for length in x.shape[2:]]
    x = np.pad(np.float32(x), [(0, 0), (0, 0)] + [(0, -length % tile) for length in lengths])
    tiles = sliding_window_view(x, (size, size), (2, 3))[:, :, ::tile, ::tile]
    a = np.float32((INTO @ tiles @ INTO.T).astype(held))
    b = np.float32((TAPS @ np.float32(w) @ TAPS.T).astype(held))
    y = (OUT @ np.einsum("ncijab,ocab->noijab", a, b) @ OUT.T).transpose(0, 1, 2, 4, 3, 5)
    y = y.reshape(*y.shape[:2], tile * y.shape[2], -1)
    return y[:, :, : lengths[0], : lengths[1]].astype(held)
"""
SUMS = """
SUPPORTS = {"conv1d": "K == 1 and N <= 4 and O <= 4 and L <= 4"}
def conv1d(x, w): return np.add.accumulate(x[:, None] * w[None], axis=2)[:, :, -1]
"""
POSITIONS = """
def grid_sample2d(x, grid):
    lengths = np.array(x.shape[:1:-1], np.float32)
    with np.errstate(all="ignore"):
        one = grid.dtype.type(1)
        pixels = ((grid + one) * lengths.astype(grid.dtype) - one) / (one + one)
        rounded = (2 * np.float32(pixels) + 1) / lengths - 1
        return right.grid_sample2d(np.float32(x), rounded).astype(x.dtype)
"""
IMPRECISE = {
    "sums in float16": ("float16", SUMS, "sums"),
    "sums in bfloat16": ("bfloat16", SUMS, "sums"),
    "positions in float16": ("float16", POSITIONS, "positions"),
    "positions in bfloat16": ("bfloat16", POSITIONS, "positions"),
    "F(2, 3) in float16": ("float16", WINOGRAD.format(taps=3, points=[0, 1, -1]), "transforms"),
    "F(4, 3) in float16": (
        "float16",
        WINOGRAD.format(taps=3, points=[0, 1, -1, 2, -2]),
        "transforms",
    ),
    "F(9, 5) in float32": (
        "float32",
        WINOGRAD.format(
            taps=5, points=[0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3, -3, 1 / 3, -1 / 3, 3 / 2]
        ),
        "transforms",
    ),
}


def advice(report):
    hints = " ".join(hint for finding in report.results[0].findings for hint in finding.hints)
    return set(re.findall("declare (.*?) if that is meant", hints))


@pytest.mark.parametrize(("dtype", "source", "part"), IMPRECISE.values(), ids=IMPRECISE)
def test_following_the_advice_gives_a_pass(backend, dtype, source, part):
    source = f"DTYPES = [{dtype!r}]\n{source}\n"
    # F(2, 3) is so near the bound that only a few cases of a default run are past it.
    (line,) = advice(check(backend(source), cases=500 if "[0, 1, -1]," in source else 120))
    assert line.endswith(f'["{part}"]}}')
    assert [check(backend(source + line), cases=120, seed=seed).exit_code for seed in (1, 2)] == [
        0,
        0,
    ]


def test_truncated_operands_are_told_to_declare_tf32(backend):
    source = (
        "def conv1d(x, w): return right.conv1d(*((t.copy().view('i4') & -8192).view('f4') for t in "
        "(x, w)))\n"
    )
    assert advice(check(backend(source), cases=60)) == {'DTYPES = ["tf32"]'}
    assert check(backend(source + 'DTYPES = ["tf32"]'), cases=60).ok


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        (
            "bfloat16",
            "right.conv1d(x[:, :-1], w[:, :-1]) if x.shape[1] > 32 else right.conv1d(x, w)",
        ),
        (
            "float32",
            "right.conv1d(x[:, :-1], w[:, :-1]) if x.shape[1] > 256 else right.conv1d(x, w)",
        ),
        ("float16", "right.conv1d(x, w[..., ::-1])"),
        ("float16", "right.conv1d(x, w) * np.float16(1.02)"),
        ("float32", "right.conv1d(x, w) * np.float32(1.004)"),
    ],
)
def test_a_wrong_kernel_gets_no_advice(backend, dtype, body):
    report = check(backend(f"DTYPES = [{dtype!r}]\ndef conv1d(x, w): return {body}"), cases=80)
    assert report.exit_code == 1 and not advice(report)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_term_that_is_lost_only_in_large_calls_gets_no_advice(backend, dtype):
    path = backend(f"""
        DTYPES = [{dtype!r}]
        def conv1d(x, w):
            if x.shape[1] >= 256 and x.shape[2] >= 64:
                x, w = x[:, :-1], w[:, :-1]
            return right.conv1d(x, w)
    """)
    report = check(path, cases=200)
    assert report.exit_code == 1 and not advice(report)


@pytest.mark.parametrize(
    ("part", "body"),
    [
        ("transforms", "right.conv1d(x, w) * x.dtype.type(1.1)"),
        (
            "sums",
            "right.conv1d(x[:, :64], w[:, :64]) if 64 < x.shape[1] < 128 else right.conv1d(x, w)",
        ),
    ],
)
def test_a_declaration_does_not_hide_a_bug(backend, exit_code_of, part, body):
    settings = f"DTYPES = ['bfloat16']\nLOW_PRECISION = {{'conv1d': {part!r}}}"
    assert exit_code_of(backend(f"{settings}\ndef conv1d(x, w): return {body}")) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("['sums']", "should look like"),
        ("{'conv1d': ['sum']}", "Did you mean 'sums'"),
        ("{'con1d': 'sums'}", "conv1d"),
    ],
)
def test_a_mistake_in_the_declaration_is_named(backend, value, message):
    with pytest.raises(ConvspecError, match=f"LOW_PRECISION.*{message}"):
        check(backend(f"LOW_PRECISION = {value}\nconv1d = right.conv1d"), cases=1)
