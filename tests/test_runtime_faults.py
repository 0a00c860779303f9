"""An example of each known failure of a built-in backend, with the right value worked out by hand.

The spec must give that value. If the library's result is plainly not the spec's, the checker must
say so, and the entry must cover it. A library may be right in another release or on another
processor, and only that is a skip.
"""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.runner import Runner
from convspec.conformance.known.excusing import excuse_for
from convspec.conformance.known.reading import built_in_file, read_known_failures
from convspec.conformance.worker.worker import Worker
from convspec.spec.model.catalog import built_in, operator_named
from convspec.spec.numerics.precision import PRECISIONS

KNOWN = {
    name: read_known_failures(built_in_file(name), built_in(), {name, "torch:cpu"})
    for name in ("torch", "onnxruntime", "jax")
}
ones = np.ones
PEAK = np.eye(1, 599, 299)[None]

# The start of the entry's reason, the operator, the dtype, the arguments, and one element's name,
# position and value.
TORCH = [
    # Both windows along the width, at -1 and 1, miss the one column: the bias remains.
    ("oneDNN crashes", "conv2d", "float32", {"x": ones((2, 8, 2, 1)), "weight": ones((3, 8, 1, 1)),
     "bias": [5, 6, 7],
     "stride": 2, "padding": (0, 1), "dilation": (1, 3)}, "y", 0, 5),
    # Each of the two items has 2 x 4 windows.
    ("The weight gradient of a strided", "conv2d", "float32",
     {"x": ones((2, 2, 4, 8)), "weight": ones((1, 2, 1, 1)),
     "stride": 2}, "dweight", 0, 16),
    # Each of the two items has 4 x 2 inputs.
    ("A transposed 1x1", "conv_transpose2d", "float32",
     {"x": ones((2, 1, 4, 2)), "weight": ones((1, 2, 1, 1)),
     "stride": (1, 2), "output_padding": (0, 1)}, "dweight", 0, 16),
    # Position 2^33 + 3 is a whole number of periods (4) past 3, which reflects to pixel 0.
    ("The number of reflections", "grid_sample3d", "float64", {"x": [[[[[1, 2]]]]],
     "grid": [[[[[2.0**33 + 2.5, 0, 0]]]]], "padding_mode": "reflection"}, "y", 0, 1),
    # Both rows of samples lie 32,752 pixels from the image.
    ("A box's size", "roi_align", "float16", {"x": ones((1, 1, 5, 5)), "rois": [[0, 0, -65504, 0,
     65504]],
     "output_size": 2, "sampling_ratio": 1}, "y", 0, 0),
    ("Bins stop short", "ps_roi_pool", "float32", {"x": [[[[1, 2], [3, 4]]]],
     "rois": [[0, 0, 0, 2, 2]],
     "output_size": 1}, "y", 0, 2.5),
    # Each value lands on a pixel of its own, whose gradient is 1.
    ("The backward pass takes", "max_unpool2d", "float32", {"x": ones((1, 2, 2, 2)),
     "indices": np.arange(8).reshape(1, 2, 2, 2), "output_size": 3}, "dx", 0, 1),
    # Only the second input meets the first tap inside the output.
    ("With AVX-512", "conv_transpose3d", "bfloat16",
     {"x": ones((1, 16, 2, 1, 1)), "weight": ones((16, 1, 2, 1, 1)),
     "padding": (1, 0, 0)}, "dweight", 0, 1),
    # Each tap meets 2 x 29 ones.
    ("The weight gradient of a dilated", "conv2d", "bfloat16",
     {"x": ones((1, 2, 10, 29)), "weight": ones((2, 1, 5, 1)),
     "dilation": (2, 1), "groups": 2}, "dweight", 1, 58),
    # Tap (1, 0, 0) carries input (1, 0, 2) to the one output.
    ("A 3-D weight", "conv_transpose3d", "bfloat16",
     {"x": ones((1, 1, 2, 1, 3)), "weight": ones((1, 2, 4, 1, 3)),
     "padding": (2, 0, 2)}, "dweight", 3, 1),
    # The middle tap meets both slices; the first tap carries the second input to the one output.
    ("A padded kernel that is deeper", "conv3d", "bfloat16",
     {"x": ones((1, 16, 2, 1, 1)), "weight": ones((1, 16, 3, 1, 1)),
     "padding": (1, 0, 0)}, "dweight", 1, 2),
    ("A transposed kernel that is deeper", "conv_transpose3d", "bfloat16",
     {"x": ones((1, 1, 2, 1, 1)), "weight": ones((1, 1, 2, 1, 1)),
     "padding": (1, 0, 0)}, "dweight", 0, 1),
    # The top row of taps only ever meets the padding.
    ("A 3-D kernel that overhangs", "conv3d", "bfloat16",
     {"x": ones((1, 16, 4, 2, 1)), "weight": ones((16, 16, 2, 4, 1)),
     "stride": 2, "padding": (1, 1, 0)}, "dweight", 0, 0),
    ("A transposed 3-D kernel that overhangs", "conv_transpose3d", "bfloat16",
     {"x": ones((2, 16, 4, 1, 1)), "weight": ones((16, 16, 4, 4, 4)),
     "stride": 2, "padding": 1}, "dweight", 0, 0),
    # The start of the last row, whose offset is 8 * 8 * 512.
    ("A pixel's offset", "grid_sample2d", "float16",
     {"x": ones((1, 512, 1, 8)) * np.arange(9)[:, None], "grid": [[[[-1, 1]]]], "mode": "nearest",
     "align_corners": True}, "y", 0, 8),
    # Each of the two output slices, and of the two inputs, meets one slice of 3 x 3 taps.
    ("One channel of one", "conv3d", "bfloat16", {"x": ones((1, 1, 1, 3, 3)),
     "weight": ones((1, 1, 2, 3, 3)),
     "padding": (1, 0, 0)}, "y", 0, 9),
    ("The gradient from one", "conv_transpose3d", "bfloat16", {"x": ones((1, 1, 2, 1, 1)),
     "weight": ones((1, 1, 2, 3, 3)), "padding": (1, 0, 0)}, "dx", 0, 9),
    # Beyond the border lies the last pixel.
    ("The last position", "grid_sample2d", "bfloat16",
     {"x": ones((1, 1, 1, 260)), "grid": [[[[2, 0]]]],
     "padding_mode": "border"}, "y", 0, 1),
    # The middle pixel meets all 3 x 7 taps.
    ("The gradient of the second", "decomposed_conv_transpose2d", "float32",
     {"x": ones((2, 1, 3, 1)),
     "weight_h": ones((1, 1, 3)), "weight_w": ones((1, 1, 7)), "stride": (1, 2)}, "dx", 1, 21),
    # Each window, and each input, meets all 7 taps.
    ("With one input channel", "conv2d", "float32",
     {"x": ones((2, 1, 5, 7)), "weight": ones((1, 1, 1, 7)),
     "stride": (1, 2)}, "y", 1, 7),
    ("The input gradient of one", "conv_transpose2d", "float32",
     {"x": ones((2, 1, 5, 1)), "weight": ones((1, 1, 1, 7)),
     "stride": (1, 2)}, "dx", 1, 7),
    # Each window has 2 * 2 * 15 taps.
    ("oneDNN never", "conv3d", "bfloat16", {"x": ones((1, 2, 2, 2, 47)),
     "weight": ones((2, 1, 2, 2, 15)), "groups": 2},
     "y", 0, 60),
    ("On channels-last data, oneDNN", "conv_transpose2d", "float32", {"x": ones((1, 21493, 1, 1)),
     "weight": ones((21493, 1, 3, 1))}, "y", 0, 21493),
    ("The maximum starts", "roi_pool", "float64", {"x": [[[[-1e40]]]], "rois": np.zeros((1, 5)),
     "output_size": 1},
     "y", 0, -1e40),
    # 11 * 26 / 22 is 13.
    ("A quotient", "resize1d", "float32", {"x": [[range(26)]], "size": 22, "mode": "nearest",
     "coordinates": "asymmetric"}, "y", 11, 13),
    # The last of 7 bins over 57 pixels ends after pixel 56.
    ("A quotient", "roi_pool", "float32", {"x": [[[range(64)]]], "rois": [[0, 0, 0, 56, 0]],
     "output_size": (1, 7)},
     "y", 6, 56),
    # Each window is one element.
    ("On channels-last data, a window", "max_pool3d", "float32",
     {"x": np.full((1, 2, 2, 1, 1), -np.inf),
     "kernel_size": 1}, "indices", 1, 1),
    # Far outside the image lie zeros.
    ("In bfloat16 a position", "grid_sample2d", "bfloat16",
     {"x": ones((1, 1, 1, 1)), "grid": [[[[2.0**40, 0]]]]},
     "y", 0, 0),
    # Each tap meets 29 ones.
    ("The weight gradient of a dilated", "conv2d", "bfloat16",
     {"x": ones((1, 2, 7, 29)), "weight": ones((4, 1, 3, 1)),
     "dilation": (3, 1), "groups": 2}, "dweight", 2, 29),
]  # fmt: skip
# What PyTorch's LOW_PRECISION stands for.
IMPRECISE = [
    ("The batch", "conv2d", "bfloat16", {"x": ones((512, 1, 1, 1)), "weight": ones((1, 1, 1, 1))},
     "dweight", 0, 512),
    # All 300 windows cover the middle element.
    ("Overlapping windows", "conv3d", "bfloat16", {"x": ones((1, 1, 1, 1, 599)),
     "weight": ones((1, 1, 1, 1, 300))},
     "dx", 299, 300),
    ("The gradients of repeated", "conv1d", "bfloat16",
     {"x": ones((1, 1, 1)), "weight": ones((1, 1, 1)),
     "padding": 200, "padding_mode": "replicate"}, "dx", 0, 401),
    ("Overlapping copies", "conv_transpose1d", "bfloat16",
     {"x": ones((1, 1, 300)), "weight": ones((1, 1, 300))},
     "y", 299, 300),
    ("The gradients of windows", "max_pool1d", "bfloat16", {"x": PEAK, "kernel_size": 300}, "dx",
     299, 300),
    # Column 5 of 12 has its centre at 11/12 - 1.
    ("Pixel centres", "affine_grid2d", "bfloat16",
     {"theta": [[[1, 0, 0], [0, 0, 0]]], "size": (2, 12)},
     "grid", 10, -1 / 12),
    # Position 191.5 of 256 pixels that alternate between 0 and 1.
    ("Sampling positions", "grid_sample2d", "bfloat16",
     {"x": [[[[0, 1] * 128]]], "grid": [[[[0.5, 0]]]]}, "y", 0, 0.5),
    ("Sampling positions", "roi_align", "float16",
     {"x": ones((1, 1, 64, 64)), "rois": [[0, 0, 0, 64, 64]],
     "output_size": 1}, "y", 0, 1),
    # Output 21 of 29 reads position 21.5 * 2/29 - 0.5 = 57/58.
    ("Interpolation weights", "resize1d", "bfloat16", {"x": [[[1, 0]]], "size": 29}, "y", 21,
     1 / 58),
    # Every box is the one pixel.
    ("Bin edges", "roi_pool", "float16", {"x": ones((1, 1, 1, 1)), "rois": np.zeros((2100, 5)),
     "output_size": 1},
     "dx", 0, 2100),
]  # fmt: skip
ONNX_RUNTIME = [
    ("A far-away position", "grid_sample2d", "float32",
     {"x": [[[[1, 2, 3, 4]]]], "grid": [[[[2.0**23, 0]]]],
     "padding_mode": "border"}, "y", 0, 4),
    ("A position past", "grid_sample2d", "float32",
     {"x": [[[[1, 2, 3, 4]]]], "grid": [[[[1e19, 0]]]]}, "y", 0, 0),
    ("The maximum starts", "max_pool1d", "float32", {"x": [[[-np.inf]]], "kernel_size": 1}, "y", 0,
     -np.inf),
    # The last of 7 bins over 57 pixels ends after pixel 56.
    ("A quotient", "roi_pool", "float32", {"x": [[[range(64)]]], "rois": [[0, 0, 0, 56, 0]],
     "output_size": (1, 7)},
     "y", 6, 56),
    ("A position is divided", "resize1d", "float32",
     {"x": [[range(14)]], "size": 2, "mode": "nearest",
     "coordinates": "asymmetric"}, "y", 1, 7),
]  # fmt: skip
JAX = [
    ("The weight gradient", "conv2d", "float32", {"x": ones((1, 1, 1, 1)),
     "weight": ones((32769, 1, 1, 1))},
     "dweight", 0, 1),
    ("The output of over", "conv2d", "float32", {"x": ones((1, 1, 1, 1)),
     "weight": ones((32769, 1, 1, 1))}, "y", 0, 1),
    # Every element lies in one window.
    ("XLA's simplifier", "conv2d", "float32", {"x": ones((1, 1, 6, 4)),
     "weight": ones((1, 1, 2, 5)), "stride": 2,
     "padding": 1}, "dx", 0, 1),
    # One tap of one input lands on each output.
    ("A transposed convolution is", "conv_transpose2d", "float32", {"x": ones((1, 1, 1, 3)),
     "weight": ones((1, 1, 2, 2)), "stride": (1, 2), "padding": 1, "padding_end": (0, 2),
     "output_padding": (0, 1)}, "y", 0, 1),
    # Beyond the border nothing changes.
    ("A position past", "grid_sample2d", "float32", {"x": [[[[1, 2]]]], "grid": [[[[3e9, 0]]]],
     "padding_mode": "border"}, "dgrid", 0, 0),
    # Both windows hold the one element.
    ("Padding ties", "max_pool1d", "float32", {"x": [[[-np.inf]]], "kernel_size": 2, "padding": 1},
     "dx", 0, 2),
    # Output 20 of 41 reads position 20.5 * 2/41 - 0.5 = 0.5, which rounds up.
    ("A quotient", "resize1d", "float32", {"x": [[[0, 1]]], "size": 41, "mode": "nearest"}, "y", 20,
     1),
]  # fmt: skip
EXAMPLES = {"torch": TORCH, "onnxruntime": ONNX_RUNTIME, "jax": JAX}


@pytest.fixture(scope="module")
def loaded():
    with ExitStack() as workers:
        yield cache(
            lambda name: Runner.started(
                workers.enter_context(closing(Worker(name, built_in(), 60))), built_in()
            )
        )


def test_every_entry_with_a_right_value_has_an_example():
    for backend, known in KNOWN.items():
        for entry in (item.entry for item in known):
            has_no_value = {"refuse", "survive"} & set(entry.demand) or "N == 0" in entry.when
            assert has_no_value or any(
                entry.reason.startswith(example[0]) for example in EXAMPLES[backend]
            )


def worked_case(example):
    """The case, once the spec is seen to give the value that was worked out by hand."""
    reason, op, dtype, arguments, name, position, right = example
    operator, precision = operator_named(op), PRECISIONS[dtype]
    tensors = {
        k: np.array(v, float).astype(precision.storage)
        for k, v in arguments.items()
        if k in operator.spec.inputs
    }
    tensors |= {
        k: v.astype(np.int64) for k, v in tensors.items() if operator.spec.inputs[k].type == "int"
    }
    call = operator.bind(
        {k: v.shape for k, v in tensors.items()},
        {k: arguments[k] for k in arguments.keys() - tensors},
    )
    tensors["grad"] = np.ones(call.shapes[operator.family.differentiated], precision.storage)
    case = Case(
        call,
        precision,
        tensors,
        {"x": "channels_last", "weight": "channels_last", "indices": "transposed"},
    )
    case = replace(case, demand="exact" if reason == "A quotient" else "conform")
    expected = case.outputs.get(name) or case.gradients[name[1:]]
    assert expected.value.flat[position] == pytest.approx(right)
    return case


@pytest.mark.parametrize(
    ("backend", "example"),
    [
        pytest.param(name, e, id=f"{name} {e[1]}: {e[0]}")
        for name, examples in EXAMPLES.items()
        for e in examples
    ],
)
def test_example(loaded, backend, example):
    case, runner = worked_case(example), loaded(backend)
    (entry,) = (
        item
        for item in KNOWN[backend]
        if item.entry.reason.startswith(example[0]) and item.applies_to(case)
    )
    runner.worker.stop()  # Some of these faults damage the heap.
    outcome = runner.run(case, 3 if entry.entry.kind == ["timeout"] else None)
    if is_plainly_wrong(outcome, name=example[4]):
        assert outcome.failures, "the checker missed it"
    elif not outcome.failures:
        pytest.skip("this release gets it right on this processor")
    for failure in outcome.failures:
        assert excuse_for(KNOWN[backend], runner, case, failure), failure


def is_plainly_wrong(outcome, name):
    """By a comparison that knows nothing of the spec's bounds. Each example is off by far more."""
    if name not in outcome.compared:
        return True
    expected, observed = outcome.compared[name]
    if observed.shape != expected.value.shape:
        return True
    return not np.allclose(observed.astype(float), expected.value, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("example", IMPRECISE, ids=lambda example: f"{example[1]}: {example[0]}")
def test_an_imprecise_result_is_within_the_declared_bounds(loaded, example):
    assert loaded("torch").run(worked_case(example)).failures == ()
