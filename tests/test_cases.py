"""Generated cases: valid, varied and repeatable."""

import os
import subprocess
import sys
from itertools import islice
from random import Random

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from convspec import cases
from convspec.backends.arrays import NumpyArrays
from convspec.backends.layouts import LAYOUTS, lay_out
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.tiling import distinct_items_for, part_of
from convspec.conformance.coverage.reached import GoalCoverage
from convspec.conformance.generation.combinations import combination_recipes
from convspec.conformance.generation.plan import planned
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import built_in, operator_named
from convspec.spec.numerics.precision import PRECISIONS


def calls(op, supports="", keywords=None, count=150):
    operator = operator_named(op)
    domain = Domain.restricted(
        operator, frozenset(keywords or operator.keywords), supports, Place("test")
    )
    return [recipe.call for recipe in islice(planned(domain, 1, "float32"), count)]


@pytest.mark.parametrize("op", built_in())
@given(data=st.data())
def test_every_drawn_case_is_valid(op, data):
    case = data.draw(cases(op, data.draw(st.sampled_from(list(PRECISIONS)))))
    shapes = {name: tensor.shape for name, tensor in case.inputs.items()}
    assert case.call.operator.bind(shapes, case.call.attributes).values == case.call.values
    case.check_data()
    assert all(np.isfinite(tensor.astype(float)).all() for tensor in case.tensors.values())


def test_hypothesis_seldom_repeats_a_call():
    calls = set()

    @settings(max_examples=100)
    @given(cases("conv2d"))
    def collect(case):
        calls.add(repr(case.call.values))

    collect()
    assert len(calls) >= 80


def test_hypothesis_shrinks_cases():
    case = find(cases("conv2d"), lambda case: case.call.values["groups"] > 1)
    assert case.inputs["x"].shape == (1, 2, 1, 1)


@pytest.mark.parametrize(
    ("supports", "holds"),
    [
        ("K == 3 and C % 16 == 0", lambda v: v["K"] == (3, 3) and v["C"] % 16 == 0),
        ("K == (1, 7) and stride != (1, 1)", lambda v: v["K"] == (1, 7) and v["stride"] != (1, 1)),
        ("groups == C and O == C", lambda v: v["groups"] == v["C"] == v["O"]),
        (
            "L[0] == L[1] and padding == K // 2",
            lambda v: v["L"][0] == v["L"][1] and v["padding"][1] == v["K"][1] // 2,
        ),
        (
            "x.shape[1] == 256 and weight.shape[2:] == (3, 3)",
            lambda v: v["C"] == 256 and v["K"] == (3, 3),
        ),
        (
            "K in ((1, 1), (3, 3)) and M == L",
            lambda v: v["K"] in ((1, 1), (3, 3)) and v["M"] == v["L"],
        ),
        (
            "padding_mode != 'zeros' or Ci % 8 == 0",
            lambda v: v["padding_mode"] != "zeros" or v["Ci"] % 8 == 0,
        ),
        ("L <= 2 and prod(K) >= 4", lambda v: max(v["L"]) <= 2 and v["K"][0] * v["K"][1] >= 4),
    ],
)
def test_supports_steers_generation(supports, holds):
    drawn = [call.values for call in calls("conv2d", supports, count=100)]
    assert all(map(holds, drawn))
    assert len(set(map(repr, drawn))) > 70


def test_large_minimum_sizes_keep_cases_within_memory():
    drawn = calls("conv2d", "C % 64 == 0 and O % 64 == 0 and K == 3 and L >= 32", count=200)
    # The checker holds only the items that repeat, and the worker all of them.
    assert max(part_of(call, distinct_items_for(call)).largest_tensor for call in drawn) < 2_000_000
    assert max(call.largest_tensor for call in drawn) < 16_000_000
    assert len({call.values["L"] for call in drawn}) > 10


def test_long_axes_meet_kernels_that_span_a_chunk_edge():
    kernels = [call.values["K"] for call in calls("causal_conv1d") if call.values["L"] > 2048]
    assert len(kernels) >= 2 and min(kernels) > 1


def test_unnamed_keywords_stay_at_their_defaults():
    drawn = calls("conv2d", keywords=["padding"])
    assert all(call.values["stride"] == (1, 1) and "bias" not in call.given for call in drawn)
    assert all(call.values["padding_end"] == call.values["padding"] for call in drawn)
    assert any(call.values["padding"][0] != call.values["padding"][1] for call in drawn)


@pytest.mark.parametrize("op", built_in())
def test_no_combination_sets_a_keyword_that_the_backend_lacks(op):
    operator = operator_named(op)
    required = frozenset(
        name for name, each in operator.spec.attributes.items() if each.default is None
    )
    optional = sorted(set(operator.keywords) - required)
    rng = Random(op)
    for keywords in (rng.sample(optional, len(optional) // 2), []):
        domain = Domain(operator, required.union(keywords))
        recipes = islice(combination_recipes(domain, rng, with_large=True), 20)
        assert {domain.admits(recipe.call) for recipe in recipes} == {True}


def test_a_default_run_reaches_the_edges():
    drawn = [call.values for call in calls("roi_align", count=300)]
    assert {0, 1} <= {v["R"] for v in drawn}
    for size in (
        lambda v: v["N"],
        lambda v: v["C"],
        lambda v: v["L"][0],
        lambda v: v["L"][1],
        lambda v: v["R"],
    ):
        assert max(map(size, drawn)) > 65_536


def test_a_goal_that_is_hard_to_solve_is_still_reported_as_missed():
    missed = GoalCoverage(Domain.whole(operator_named("conv2d"))).by_kind(lambda goal: True)
    assert "given(bias) and groups != 1" in missed["pairs of options"].missed


def test_planned_cases_repeat_in_another_process():
    program = """if True:
        import hashlib
        from convspec.conformance.cases.domain import Domain
        from convspec.conformance.generation.plan import planned
        from convspec.spec.model.catalog import built_in
        from convspec.spec.numerics.precision import PRECISIONS
        digest = hashlib.sha256()
        for operator in built_in().values():
            for _, recipe in zip(range(20), planned(Domain.whole(operator), 5, "float16")):
                case = recipe.build(PRECISIONS["float16"])
                digest.update(repr((case, case.layouts)).encode())
                digest.update(b"".join(tensor.tobytes() for tensor in case.tensors.values()))
        print(digest.hexdigest())
    """
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(digests) == 1


@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.sampled_from(LAYOUTS))
def test_a_layout_keeps_the_values(shape, layout):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    if layout == "broadcast":
        values = np.broadcast_to(values[:1], shape)
    memory, place = lay_out(values, layout)
    assert np.array_equal(NumpyArrays().view(memory, values.shape, place), values)
    assert np.isnan(memory[[0, -1]]).all()
