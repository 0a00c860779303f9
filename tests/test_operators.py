"""The specs against their own examples and derivatives."""

import doctest
import importlib

import numpy as np
import pytest

from convspec.conformance.spec_checks import example_problems, gradient_problems
from convspec.spec.catalog import built_in, operator_named, read_operators
from convspec.spec.errors import ArgumentError
from convspec.spec.evaluation import count_terms

each_operator = pytest.mark.parametrize("operator", built_in().values(), ids=built_in())


@each_operator
def test_literal_examples(operator):
    assert operator.examples
    assert [problem for example in operator.examples for problem in example_problems(operator, example)] == []


@each_operator
def test_gradient_formulas_are_derivatives(operator):
    assert operator.spec.gradients
    assert list(gradient_problems(operator)) == []


@each_operator
def test_workloads_are_valid(operator):
    assert [operator.call(workload.values, workload.given) for workload in operator.workloads]


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("conv2d", "* weight[g*Co + o, c, *k]\n  weight:", "* weight[g*Co + o, c, *(K - 1 - k)]\n  weight:"),
        ("grid_sample2d", "(span / 2)", "(L / 2)"),
        ("deform_conv2d", "dsample * mask[n, tap, *i] * sample_zeros_slope", "dsample * sample_zeros_slope"),
    ],
)
def test_a_wrong_gradient_formula_is_caught(tmp_path, name, right, wrong):
    text = operator_named(name).family.file.path.read_text()
    (tmp_path / "spec.yaml").write_text(text.replace(right, wrong))
    (problem,) = gradient_problems(read_operators(tmp_path / "spec.yaml")[name])
    assert "is not the derivative" in problem


def test_a_wrong_example_is_caught():
    operator = operator_named("conv1d")
    example = operator.examples[0].model_copy(update={"outputs": {"y": [[[112, 123]]]}})
    (problem,) = example_problems(operator, example)
    assert "[[[121.0, 132.0]]]" in problem


@pytest.mark.parametrize(
    ("shapes", "attributes", "message"),
    [
        ({"x": (1, 3, 4, 4), "weight": (2, 1, 1, 1)}, {"groups": 2}, "groups_divide_inputs .* C = 3, groups = 2"),
        ({"x": (1, 2, 4, 4), "weight": (2, 1, 1, 1)}, {}, r"weight has shape \(2, 1, 1, 1\).* = \(2, 2, 1, 1\)"),
        ({"x": (1, 2, 4), "weight": (2, 2, 1, 1)}, {}, "which is 4 axes"),
        ({"x": (1, 1, 2, 2), "weight": (1, 1, 3, 1)}, {}, "output_not_empty"),
        ({"x": (1, 1, 2, 2), "weight": (1, 1, 1, 1)}, {"stride": (1, 0)}, "stride must be 2 integers of at least 1"),
        ({"x": (1, 1, 2, 2), "weight": (1, 1, 1, 1)}, {"padding_mode": "edge"}, "one of 'zeros', 'reflect'"),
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
            any(0 <= i * stride - padding + k * dilation < length for k in range(kernel)) for i in range(count)
        )
        attributes = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        attributes["ceil_mode"] = bool(ceil_mode)
        if count >= 1 and filled and 2 * padding <= kernel:
            assert operator.bind({"x": (1, 1, length)}, attributes).shapes["y"] == (1, 1, count)
        else:
            with pytest.raises(ArgumentError):
                operator.bind({"x": (1, 1, length)}, attributes)


def test_work_is_counted_from_the_formula():
    call = operator_named("conv2d").call({"N": 3, "C": 10, "O": 14, "L": (9, 8), "K": (3, 5), "groups": 2})
    products, biases = 3 * 14 * 7 * 4 * 5 * 15, 14
    assert count_terms(call, {}) == products + biases


@pytest.mark.parametrize("module", ["spec.errors", "spec.functions", "conformance.reproducer", "conformance.terminal"])
def test_doctests(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"convspec.{module}"))
    assert attempted and not failed
