"""What the spec allows at kinks, ties, jumps and far-away positions, on inputs small enough to work
out by hand."""

import numpy as np
import pytest
import scipy.fft

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import compare_tensor
from convspec.conformance.judging.failure import Failure
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import PRECISIONS

FLOAT32 = PRECISIONS["float32"]


def make(op, precision=FLOAT32, **arguments):
    operator = operator_named(op)
    tensors = {
        name: precision.round(np.array(arguments.pop(name), float))
        for name in operator.required_inputs
    }
    call = operator.bind({name: tensor.shape for name, tensor in tensors.items()}, arguments)
    return Case(call, precision, tensors | {"grad": np.ones(call.shapes["y"], precision.storage)})


def conforms(expected, values, dtype=np.float32):
    observed = np.array(values, dtype).reshape(expected.value.shape)
    return not isinstance(
        compare_tensor("t", expected, observed, np.dtype(dtype), FLOAT32), Failure
    )


@pytest.mark.parametrize(
    ("slope", "verdict"),
    [(0, False), (0.99, False), (1, True), (2, True), (4, True), (4.01, False)],
)
def test_a_kink_admits_exactly_the_slopes_between_its_sides(slope, verdict):
    case = make("grid_sample2d", x=[[[[10, 11, 15]]]], grid=[[[[0, 0]]]], align_corners=True)
    assert conforms(case.gradients["grid"], [slope, 0]) == verdict


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [([1, 0, 0], True), ([0, 0, 1], True), ([0.25, 0, 0.75], True), ([1, 0, 1], False),
     ([0, 0, 0], False),
     ([2, 0, -1], False), ([0.5, 0.5, 0], False)],
)  # fmt: skip
def test_equal_maxima_share_the_gradient(shares, verdict):
    assert (
        conforms(make("max_pool1d", x=[[[7, 1, 7]]], kernel_size=3).gradients["x"], shares)
        == verdict
    )


def test_any_index_of_a_maximum_conforms():
    indices = make("max_pool1d", x=[[[7, 1, 7]]], kernel_size=3).outputs["indices"]
    assert [conforms(indices, [index], np.int64) for index in range(4)] == [
        True,
        False,
        True,
        False,
    ]


def test_an_exact_jump_is_judged_and_an_inexact_one_is_not():
    case = make(
        "grid_sample2d", x=[[[[1, 2, 3]]]], grid=[[[[-1, 0], [1 / 3, 0], [0.9, 0]]]], mode="nearest"
    )
    assert np.isinf(case.outputs["y"].bound).ravel().tolist() == [False, True, False]
    assert case.grad.ravel().tolist() == [1, 0, 1]
    assert conforms(case.outputs["y"], [1, 2, 3]) and conforms(case.outputs["y"], [1, 3, 3])
    assert not conforms(case.outputs["y"], [0, 2, 3])
    assert conforms(case.gradients["x"], [1, 0, 1]) and not conforms(case.gradients["x"], [1, 1, 1])


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    ("padding_mode", "far_value"), [("zeros", 0), ("border", 2), ("reflection", None)]
)
@pytest.mark.parametrize("far", [1e9, 1e16, 1e30])
def test_a_far_away_position_does_not_loosen_its_neighbours(mode, padding_mode, far_value, far):
    case = make(
        "grid_sample2d",
        x=[[[[1, 2]]]],
        grid=[[[[0.3, 0], [far, 0]]]],
        mode=mode,
        padding_mode=padding_mode,
    )
    y = case.outputs["y"]
    assert y.bound.flat[0] < 1e-3 and case.gradients["x"].bound.max() < 1e-3
    if far_value is None:
        assert np.isinf(y.bound.flat[1])
    else:
        assert y.value.flat[1] == far_value and y.bound.flat[1] < 1e-3


def test_a_sequential_sum_of_equal_terms_conforms():
    terms = np.full(60_000, 0.1, np.float32)
    case = make("conv1d", x=terms.reshape(1, -1, 1), weight=np.ones((1, terms.size, 1)))
    total = np.cumsum(terms)[-1]
    assert abs(total - 6000) > 1
    assert conforms(case.outputs["y"], [total])


def test_bfloat16_may_round_a_result_but_not_an_accumulator():
    case = make(
        "conv1d", PRECISIONS["bfloat16"], x=np.ones((1, 301, 1)), weight=np.ones((1, 301, 1))
    )
    assert conforms(case.outputs["y"], [300]) and not conforms(case.outputs["y"], [256])


def test_nan_never_conforms():
    assert not conforms(make("conv1d", x=[[[1]]], weight=[[[1]]]).outputs["y"], [np.nan])


@pytest.mark.parametrize(("size", "is_judged"), [(6, False), (7, False), (4, True)])
def test_a_tie_behind_an_affine_grid_is_judged_only_if_its_step_is_exact(size, is_judged):
    # The shift puts this column halfway between the two pixels.
    column = {6: 4, 7: 3, 4: 3}[size]
    theta = [[[1, 0, 1 - (2 * column + 1) / size], [0, 0, 0]]]
    case = make("spatial_transform2d", x=[[[[1, 2]]]], theta=theta, size=(1, size), mode="nearest")
    assert np.isfinite(case.outputs["y"].bound[0, 0, 0, column]) == is_judged


@pytest.mark.parametrize(("scale", "is_judged"), [(0.3, False), (0.25, True)])
def test_a_box_of_no_height_is_judged_only_if_its_corners_scale_exactly(scale, is_judged):
    # Fused into one operation, 7 * 0.3 - round(7 * 0.3) is not 0, and its ceiling gives one row of
    # samples.
    options = {"output_size": 1, "spatial_scale": scale, "aligned": True}
    case = make("roi_align", x=np.ones((1, 1, 4, 4)), rois=[[0, 0, 7, 2, 7]], **options)
    assert np.isfinite(case.outputs["y"].bound).all() == is_judged


def test_a_transform_may_err_where_every_window_lies_in_the_padding():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1, (1, 512, 1, 64)).astype(np.float32)
    weight = rng.uniform(0.5, 1, (1, 512, 1, 3)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    spectra = [scipy.fft.rfft2(each, padded.shape[2:]) for each in (padded, weight)]
    whole = scipy.fft.irfft2((spectra[0] * spectra[1].conj()).sum(1), padded.shape[2:])
    y = whole[:, None, ::3, :64]
    expected = make("conv2d", x=x, weight=weight, stride=(3, 1), padding=1).outputs["y"]
    assert not expected.value.any() and y.any()
    assert (np.abs(y) <= expected.bound).all() and expected.bound.max() < 0.03
