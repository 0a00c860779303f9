"""The specs against their own examples and derivatives."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

from convspec.backends import numpy as numpy_backend
from convspec.backends.cupy import emulated
from convspec.conformance.linting.lint import lint
from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation.expected import evaluate
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.model.catalog import built_in, operator_named, read_operators

ROOT = Path(__file__).parents[1]
each_operator = pytest.mark.parametrize("operator", built_in().values(), ids=built_in())


@each_operator
def test_examples_gradients_laws_and_workloads_are_sound(operator):
    assert operator.examples and operator.spec.gradients and operator.workloads
    assert lint(operator) == []


def linted(tmp_path, name, right, wrong):
    text = operator_named(name).family.file.path.read_text()
    assert right in text
    (tmp_path / "spec.yaml").write_text(text.replace(right, wrong, 1))
    return lint(read_operators(tmp_path / "spec.yaml")[name])


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        (
            "conv2d",
            "* weight[g*Co + o, c, *k]\n  weight:",
            "* weight[g*Co + o, c, *(K - 1 - k)]\n  weight:",
        ),
        ("grid_sample2d", "(span / 2)", "(L / 2)"),
        (
            "deform_conv2d",
            "dsample * mask[n, tap, *i] * sample_zeros_slope",
            "dsample * sample_zeros_slope",
        ),
    ],
)
def test_a_wrong_gradient_formula_is_caught(tmp_path, name, right, wrong):
    assert any(
        "is not the derivative" in problem for problem in linted(tmp_path, name, right, wrong)
    )


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("conv2d", "*(k * dilation)] =", "*((K - 1 - k) * dilation)] ="),
        ("conv1d", "= weight[o, c, *k]", "= weight[Co + o, c, *k]"),
        ("conv_transpose1d", "+= x[n, g*Ci + c, *i] * down",
         "+= 1.001 * x[n, g*Ci + c, *i] * down"),
        ("conv_transpose2d", "*(K - 1 - k)] =", "*k] ="),
        ("causal_conv1d", "t >= L // 2 or", "t > L // 2 or"),
        ("causal_conv1d", "state=carried", "state=state"),
        ("deform_conv2d", "deform_conv2d(x, still,", "deform_conv2d(x, offset,"),
        ("irregular_conv2d", "= tap - 1", "= 1 - tap"),
        ("deform_roi_pool", "aligned=True", "aligned=False"),
        ("spatial_transform2d", "identity[n, row, row]", "identity[n, row, 1 - row]"),
        ("max_pool2d", "restored[n, c, *at] ==", "restored[n, c, *(at + 1)] =="),
        ("decomposed_conv_transpose2d", "kernel[c, o, *k] +=", "kernel[c, o, *(K - 1 - k)] +="),
        ("separable_conv_transpose2d", "+= depthwise[c, d, *k]", "+= depthwise[c, D - 1 - d, *k]"),
        ("graph_conv", "(1 - edge_index[end, e]) % V", "edge_index[end, e]"),
        ("spherical_conv", "(k + 1) % S", "(k - 1) % S"),
    ],
)  # fmt: skip
def test_a_false_law_is_caught(tmp_path, name, right, wrong):
    (problem,) = linted(tmp_path, name, right, wrong)
    assert "does not hold" in problem


def test_a_wrong_example_is_caught(tmp_path):
    (problem,) = linted(tmp_path, "conv1d", "[[[121, 132]]]", "[[[112, 123]]]")
    assert "[[[121.0, 132.0]]]" in problem


@pytest.mark.parametrize(
    ("op", "x", "arguments", "position", "right"),
    [
        # 11 * 26 / 22 is exactly 13, and 20.5 * 2 / 41 exactly 1; float64 falls just short of both.
        (
            "resize1d",
            [[range(26)]],
            {"size": 22, "mode": "nearest", "coordinates": "asymmetric"},
            11,
            13,
        ),
        ("resize1d", [[[0, 1]]], {"size": 41, "mode": "nearest"}, 20, 1),
        # The last of 7 bins over columns 0 to 56 ends at 56.
        ("roi_pool", [[[range(60)]]], {"rois": [[0, 0, 0, 56, 0]], "output_size": (1, 7)}, 6, 56),
        ("roi_pool", [[[range(60)]]], {"rois": [[0, 0, 0, 28, 0]], "output_size": (1, 7)}, 6, 28),
    ],
)
def test_index_arithmetic_is_exact(op, x, arguments, position, right):
    operator = operator_named(op)
    tensors = {
        k: np.array(v, float) for k, v in {"x": x, **arguments}.items() if k in operator.spec.inputs
    }
    attributes = {key: value for key, value in arguments.items() if key not in tensors}
    evaluation = evaluate(
        operator.bind({name: t.shape for name, t in tensors.items()}, attributes), tensors
    )
    assert evaluation.outputs["y"].value.flat[position] == right
    for backend in (numpy_backend, emulated):
        assert getattr(backend, op)(**tensors, **attributes).flat[position] == right


@pytest.mark.parametrize(
    ("shapes", "attributes", "message"),
    [
        (
            {"x": (1, 3, 4, 4), "weight": (2, 1, 1, 1)},
            {"groups": 2},
            "groups_divide_inputs .* C = 3, groups = 2",
        ),
        (
            {"x": (1, 2, 4, 4), "weight": (2, 1, 1, 1)},
            {},
            r"weight has shape \(2, 1, 1, 1\).* = \(2, 2, 1, 1\)",
        ),
        ({"x": (1, 2, 4), "weight": (2, 2, 1, 1)}, {}, "which is 4 axes"),
        ({"x": (1, 1, 2, 2), "weight": (1, 1, 3, 1)}, {}, "output_not_empty"),
        (
            {"x": (1, 1, 2, 2), "weight": (1, 1, 1, 1)},
            {"stride": (1, 0)},
            "stride must be 2 integers of at least 1",
        ),
        (
            {"x": (1, 1, 2, 2), "weight": (1, 1, 1, 1)},
            {"padding_mode": "edge"},
            "one of 'zeros', 'reflect'",
        ),
        ({"x": (1, 1, 2, 2), "weight": (1, 1, 1, 1)}, {"strides": 1}, "Did you mean 'stride'"),
        ({"x": (1, 1, 2, 2)}, {}, "weight is required"),
    ],
)
def test_invalid_arguments_are_named(shapes, attributes, message):
    with pytest.raises(ArgumentError, match=message):
        operator_named("conv2d").bind(shapes, attributes)


def test_pooling_rules_admit_exactly_the_calls_with_no_empty_window():
    operator = operator_named("max_pool1d")
    for length, kernel, stride, padding, dilation, ceil_mode in np.ndindex(4, 4, 3, 3, 5, 2):
        length, kernel, stride, dilation = length + 1, kernel + 1, stride + 1, dilation + 1
        exact = (length + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1
        count = int(np.ceil(exact) if ceil_mode else np.floor(exact))
        count -= ceil_mode and (count - 1) * stride >= length + padding
        filled = all(
            any(0 <= i * stride - padding + k * dilation < length for k in range(kernel))
            for i in range(count)
        )
        attributes = {
            "kernel_size": kernel,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
        }
        attributes["ceil_mode"] = bool(ceil_mode)
        if count >= 1 and filled and 2 * padding <= kernel:
            assert operator.bind({"x": (1, 1, length)}, attributes).shapes["y"] == (1, 1, count)
        else:
            with pytest.raises(ArgumentError):
                operator.bind({"x": (1, 1, length)}, attributes)


def test_work_is_counted_from_the_formula():
    call = operator_named("conv2d").call(
        {"N": 3, "C": 10, "O": 14, "L": (9, 8), "K": (3, 5), "groups": 2}
    )
    products, biases = 3 * 14 * 7 * 4 * 5 * 15, 14
    assert count_terms(call, {}) == products + biases


def modules_with_examples():
    for folder in ("spec", "conformance"):
        for path in (ROOT / folder).rglob("*.py"):
            if ">>> " in path.read_text():
                yield ".".join(path.relative_to(ROOT).with_suffix("").parts)


@pytest.mark.parametrize("module", sorted(modules_with_examples()))
def test_doctests(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"convspec.{module}"))
    assert attempted and not failed
