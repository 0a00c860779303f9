"""The shrinker reaches minima that can be worked out by hand. No backend is involved."""

from functools import partial

import numpy as np
import pytest

from convspec.conformance.cases.conditions import holds_for
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.judging.failure import Failure
from convspec.conformance.triage.shrink import FailingCase, shrink
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import PRECISIONS

FAILURE = Failure("value", "y", "wrong")
SIZES = {"N": 3, "C": 24, "O": 12, "L": (41, 37), "K": (5, 3)}
START = {**SIZES, "stride": (2, 3), "padding": (2, 0), "dilation": (2, 1), "groups": 3}
START["padding_mode"] = "reflect"
SMALLEST = operator_named("conv2d").call(dict.fromkeys(SIZES, 1)).variables


def shrunk(fails, supports=""):
    operator = operator_named("conv2d")
    domain = Domain.restricted(operator, operator.keywords, supports, Place("test"))
    layouts = {"x": "sliced", "weight": "transposed"}
    recipe = Recipe(operator.call(START, ["bias"]), "dense", layouts=layouts)
    start = FailingCase(recipe, recipe.build(PRECISIONS["float32"]), FAILURE)
    assert fails(start.case)

    def retry(case):
        assert domain.admits(case.call)
        return FAILURE if fails(case) else None

    return shrink(domain, start, retry, lambda: True).case


@pytest.mark.parametrize(
    ("condition", "needed"),
    [
        ("True", {}),
        ("C > 16", {"C": 17}),
        ("groups > 1", {"groups": 2, "C": 2, "O": 2}),
        ("K[0] > 2", {"K": (3, 1), "L": (3, 1)}),
        ("L[1] > 32", {"L": (1, 33)}),
        ("stride[0] > 1", {"stride": (2, 1)}),
        ("dilation[0] > 1 and K[0] > 1", {"dilation": (2, 1), "K": (2, 1), "L": (3, 1)}),
        ("N > 1 and padding_mode == 'reflect'", {"N": 2, "padding_mode": "reflect"}),
    ],
)
def test_only_what_the_fault_needs_is_left(condition, needed):
    case = shrunk(partial(holds_for, condition))
    assert case.call.variables == SMALLEST | needed
    assert "bias" not in case.tensors and not case.layouts
    assert all((tensor == 1).all() for tensor in case.tensors.values())


def test_it_stays_within_supports():
    case = shrunk(lambda case: True, supports="C % 8 == 0 and L >= 4")
    assert case.call.variables == SMALLEST | {"C": 8, "L": (4, 4)}


def test_a_layout_and_a_tensor_that_the_fault_needs_stay():
    case = shrunk(partial(holds_for, "layout(x) == 'sliced' and given(bias)"))
    assert case.layouts == {"x": "sliced"} and "bias" in case.tensors


def test_a_number_that_the_fault_needs_is_the_only_one_left():
    case = shrunk(lambda case: case.tensors["x"].size >= 4 and (case.tensors["x"] < 0).any())
    x = case.tensors["x"]
    assert (x.size, np.count_nonzero(x)) == (4, 1) and x.min() == round(x.min())
