"""Large cases: they reach fast paths, and are judged cheaply, rightly and sharply."""

from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
import pytest
from conditions import unmet_conditions
from kernels import listed
from score import default_plan, score

import convspec.backends.numpy as right
from convspec import check, read_report, replay
from convspec.conformance.call_tables.mutation import mutated
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.cases.conditions import holds_in
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost, tiny_call
from convspec.conformance.cases.tiling import tileable_dimensions
from convspec.conformance.generation.plan import planned
from convspec.conformance.generation.random_cases import ordinary_recipe
from convspec.conformance.judging.comparison import compare_tensor, worst_copies
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.outcome import TOO_SLOW, Outcome
from convspec.conformance.judging.pacing import CallTimes
from convspec.conformance.runs import lookahead
from convspec.conformance.worker.protocol import Copies, Tiling
from convspec.conformance.worker.tiles import folded, item_order, repeated
from convspec.spec.errors import ArgumentError, ConvspecError
from convspec.spec.model.catalog import built_in, operator_named
from convspec.spec.numerics.precision import PRECISIONS

FLOAT32 = PRECISIONS["float32"]


def default_recipes(op):
    return default_plan(Domain.whole(operator_named(op)), "float32", 1)


@pytest.mark.parametrize("kernel", listed("fast_paths"), ids=str)
def test_a_fault_in_a_fast_path_is_caught(kernel):
    assert score(kernel, range(1, 2), {}).failures == [1]


def test_a_default_run_meets_the_conditions_of_real_layers():
    # Of 200 each. Release 0.1 left about 45 and 85.
    unmet = unmet_conditions("conv2d", range(1, 2), "float32")
    assert len(unmet[3]) <= 8 and len(unmet[4]) <= 20


def test_each_workload_is_run_with_its_own_channels_and_kernel():
    calls = [recipe.call.values for recipe in default_recipes("conv2d")]
    operator = operator_named("conv2d")
    for workload in operator.workloads:
        whole = operator.call(workload.values, workload.given).values
        names = ("C", "O", "K", "stride", "padding", "dilation", "groups")
        alike = [each for each in calls if all(each[name] == whole[name] for name in names)]
        assert any(2 * min(each["L"]) >= min(whole["L"]) for each in alike), workload.about


@pytest.mark.parametrize(
    "condition",
    ["N * prod(M) > 4096 and O % 64 == 0", "N * prod(L) > 4096 and C % 64 == 0"],
)
def test_a_long_product_comes_with_a_wide_size(condition):
    assert any(
        holds_in(condition, r.call.operator, r.call.values) for r in default_recipes("conv2d")
    )


@pytest.mark.parametrize("op", built_in())
def test_a_table_agrees_with_its_calls_one_by_one(op):
    operator = operator_named(op)
    domain = Domain.whole(operator)
    recipes = [ordinary_recipe(domain, Random(seed)) for seed in range(8)]
    table = CallTable.of(domain, [(recipe.call, {}) for recipe in recipes] * 4)
    assert table.is_valid.all()
    assert [table.call(row)[0] for row in range(8)] == [recipe.call for recipe in recipes]
    changed = mutated(table, np.random.default_rng(0))
    for row, is_valid in enumerate(changed.is_valid):
        try:
            call, _ = changed.call(row)
            operator.call(call.variables, call.given)
        except ArgumentError:
            assert not is_valid
        else:
            # A batch of 0 is valid, but only `--strict` sends one.
            assert is_valid or 0 in call.shape(operator.required_inputs[0])
            assert not is_valid or call.shape("grad") == tuple(
                a[row] for a in changed.shapes["grad"]
            )


@pytest.mark.parametrize("op", [op for op, each in built_in().items() if tileable_dimensions(each)])
def test_a_tiled_case_expects_what_the_whole_one_does(op):
    operator = operator_named(op)
    tiny = tiny_call(operator, {})
    lengths = dict(zip(tileable_dimensions(operator), (8, 11)))
    call = operator.call(tiny.variables | lengths, tiny.given)
    tiled = Recipe(call, "dense", "between", is_tiled=True).build(FLOAT32)
    assert list(tiled.distinct_items.values()) == [3] * len(lengths)
    tensors = {
        name: repeated(values, call.shape(name), tiled.order)
        for name, values in tiled.tensors.items()
    }
    whole = replace(tiled, tensors=tensors, distinct_items={})
    for name, expected in (whole.outputs | whole.gradients).items():
        part = (tiled.outputs | tiled.gradients)[name]
        shape = expected.value.shape
        assert np.allclose(
            repeated(part.value, shape, tiled.order), expected.value, rtol=1e-9, atol=1e-12
        )
        # Longer sums must be allowed for, though the spec never sees all their terms.
        if part.value.shape == shape:
            assert (part.bound >= 0.99 * expected.bound).all()


SUMMED_OVER_THE_BATCH = """
name: centred
about: Subtracts the batch's sum.
rank: 1
dimensions: {N: {about: batch, role: batch}, C: {about: channels, role: channels}}
inputs: {x: {shape: "N, C"}}
outputs: {y: {shape: "N, C"}}
indices: {n: N, c: C}
forward: |
  %s
"""


@pytest.mark.parametrize(
    ("forward", "tileable"),
    [
        ("y[n, c] += x[n, c]", ["N", "C"]),
        ("y[n, c] += x[n, c] - x[0, c]", ["C"]),
        ("y[n, c] += x[n, c] * (c < 100)", ["N"]),
        ("y[n, c] += x[n, c] / N", ["C"]),
        ("y[n, c] += sum(x[n, e] for e in range(C))", ["N"]),
        ("total = zeros(C)\n  total[c] += x[n, c]\n  y[n, c] += total[c]", ["C"]),
    ],
)
def test_only_items_that_a_spec_keeps_apart_are_tiled(tmp_path, forward, tileable):
    (tmp_path / "centred.yaml").write_text(SUMMED_OVER_THE_BATCH % forward)
    assert tileable_dimensions(operator_named("centred", tmp_path / "centred.yaml")) == tileable


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
@pytest.mark.parametrize("wrong", [9.0, -9.0, np.nan])
def test_any_one_wrong_copy_shows(dtype, wrong):
    rng = np.random.default_rng(0)
    items = PRECISIONS[dtype].round(rng.random((3, 5, 2)))
    for place in [(0, 0, 0), (7, 12, 1), (3, 0, 1), (4, 7, 0)]:
        result = repeated(items, (8, 13, 2), order=1).copy()
        result[place] = wrong
        _, copies = folded(result, Tiling(result.shape, items.shape), order=1)
        differs = (copies.lowest != items) | (copies.highest != items)
        item = [item_order(8, 3, 1)[place[0]], item_order(13, 5, 1)[place[1]], place[2]]
        assert np.argwhere(differs).tolist() == [item]


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_in_a_copy_is_wrong_and_raises_no_warning():
    case = Recipe(tiny_call(operator_named("conv1d"), {})).build(FLOAT32)
    expected = case.outputs["y"]
    first = expected.value.astype(np.float32)
    nans = np.full(first.shape, 0x7F800001, np.uint32).view(np.float32)
    assert np.isnan(worst_copies(expected, first, Copies(first.shape, nans, nans))).all()


def test_items_at_any_distance_differ_in_most_tiled_cases():
    orders = np.array([item_order(100, 3, seed) for seed in range(200)])
    assert (orders[:, :3] == [0, 1, 2]).all() and (orders[:, 1:] != orders[:, :-1]).all()
    differs = (orders[:, :, None] != orders[:, None, :]).mean(axis=0)
    assert differs[~np.eye(100, dtype=bool)].min() > 0.35


def test_a_kernel_that_rereads_the_first_chunk_of_a_batch_is_caught(backend):
    path = backend("""
        def max_pool2d(x, *, kernel_size):
            if x.shape[1] >= 16 and x[0, 0].size >= 256:
                x = x[np.arange(len(x)) % 6]
            return right.max_pool2d(x, kernel_size=kernel_size)
    """)
    (finding,) = check(path, dtypes="float32").results[0].findings
    assert finding.when == "N > 6 and C >= 16 and prod(L) >= 256" and finding.reproduced


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_one_lost_term_shows_in_a_long_sum(dtype):
    precision = PRECISIONS[dtype]
    values = {"N": 2, "C": 512, "O": 16, "L": 12, "K": 3}
    case = Recipe(operator_named("conv2d").call(values), "sharp").build(precision)
    x, weight = case.inputs.values()

    def conforms(expected, observed):
        verdict = compare_tensor("t", expected, observed, precision.storage, precision)
        return not isinstance(verdict, Failure)

    without_the_last = weight.copy()
    without_the_last[:, -1, -1, -1] = 0
    assert conforms(case.outputs["y"], right.conv2d(x, weight))
    assert not conforms(case.outputs["y"], right.conv2d(x, without_the_last))


def test_the_data_has_hubs_crowded_images_and_bins_with_many_samples():
    def built(op, wanted):
        return (each.build(FLOAT32) for each in default_recipes(op) if wanted(each.call.values))

    graphs = built("graph_conv", lambda v: v["V"] > 64 and 256 < v["E"] < 5000)
    assert any(np.bincount(case.tensors["edge_index"][1]).max() > 256 for case in graphs)
    crowds = built("roi_align", lambda v: v["N"] > 1 and v["R"] > 64)
    assert any(len(set(case.tensors["rois"][:, 0])) == 1 for case in crowds)

    def most_samples(case):
        rois, values = case.tensors["rois"], case.call.values
        sides = (rois[:, [4, 3]] - rois[:, [2, 1]]) * values["spatial_scale"]
        return np.ceil(sides / values["output_size"]).clip(0).prod(axis=1).max()

    adaptive = built("roi_align", lambda v: v["sampling_ratio"] == 0 and 0 < v["R"] < 5000)
    assert any(most_samples(case) > 256 for case in adaptive)


@pytest.mark.parametrize(
    ("arrays", "starts_its_storage"),
    [("torch", "x.storage_offset() == 0"), ("numpy", "address(root(x)) == address(x)")],
)
def test_most_tensors_start_their_storage(backend, arrays, starts_its_storage):
    path = backend(f"""
        ARRAYS = {arrays!r}
        address = lambda array: array.ctypes.data
        def root(array):
            base = array.base
            base = base if hasattr(base, "ctypes") else getattr(base, "base", None)
            return array if base is None else root(base)
        def max_pool1d(x, kernel_size):
            if not ({starts_its_storage}):
                raise NotImplementedError
            values = np.asarray(x.detach() if ARRAYS == "torch" else x)
            y, _ = right.max_pool1d(values, kernel_size=kernel_size)
            return x.new_tensor(y) if ARRAYS == "torch" else y
    """)
    (result,) = check(path, cases=60).results
    assert result.status == "pass" and 0 < result.declined < result.cases


def test_a_large_reproducer_makes_its_data_from_a_seed(backend, run_script):
    path = backend("""
        def conv1d(x, w):
            if x.shape[1] > 40 and x.shape[2] > 40:
                x = np.roll(x, 1, 1)
            return right.conv1d(x, w)
    """)
    (finding,) = check(path, cases=150).results[0].findings
    assert finding.case.tensors["x"].shape == (1, 41, 41) and finding.when == "C > 40 and L > 40"
    assert "seeded(" in finding.script and len(finding.script) < 3000
    assert "AssertionError" in run_script(finding).stderr


def test_a_tiled_failure_is_stored_small_and_replays(backend, run_script, tmp_path):
    path = backend("""
        def max_pool1d(x, kernel_size):
            y, indices = right.max_pool1d(x, kernel_size=kernel_size)
            if y.size > 2**19 and min(y.shape[:2]) > 8:
                y[-1, -1] += 1
            return y, indices
    """)
    report = check(path)
    finding = report.results[0].findings[0]
    assert finding.case.distinct_items and len(finding.case.tensors["x"].values) < 2**19 // 4
    assert "AssertionError" in run_script(finding).stderr
    report.write_json(tmp_path / "report.json")
    assert replay(read_report(tmp_path / "report.json"), path).exit_code == 1


def test_a_large_case_past_the_limits_of_the_spec_is_left_out(backend, monkeypatch):
    monkeypatch.setattr("convspec.spec.numerics.contraction.MAX_TERMS", 1_000_000)
    path = backend("def conv1d(x, w): return right.conv1d(x, w)")
    (result,) = check(path, cases=90).results
    assert result.status == "pass" and "too large for the spec" in result.stopped


def test_a_slow_backend_is_not_timed_again_for_every_large_case():
    operator = operator_named("conv1d")
    times = CallTimes(Domain.whole(operator), timeout=30)
    probed = []

    def probe(call, timeout):
        probed.append(call)
        outcome = Outcome(compared={"y": None}, seconds=cost(call) / 10_000)
        times.note(call, outcome)
        return outcome

    for length in (1, 2, 500, 1000):
        probe(operator.call({"N": 1, "C": 1, "O": 1, "L": length, "K": 1}), 1)
    large = operator.call({"N": 8, "C": 64, "O": 64, "L": 1024, "K": 3})
    counts = []
    for _ in range(20):
        assert times.obstacle(large, 0.1, probe) == TOO_SLOW
        counts.append(len(probed))
    assert counts[0] > 4 and counts[-1] == counts[2]


RUNNING_SUM = """
name: running_sum
about: Adds up each element and those before it.
rank: 1
dimensions: {L: {about: size, per_axis: true}}
inputs: {x: {shape: "*L"}}
outputs: {y: {shape: "*L"}}
indices: {i: L}
forward: |
  for j in range(0, i[0] + 1):
    y[*i] += x[j]
"""


def test_a_loop_that_grows_with_its_index_is_refused_before_it_fills_the_memory(tmp_path):
    (tmp_path / "running_sum.yaml").write_text(RUNNING_SUM)
    operator = operator_named("running_sum", tmp_path / "running_sum.yaml")
    with pytest.raises(ConvspecError, match="the limit is 100,000,000"):
        _ = Recipe(operator.call({"L": 65_600})).build(FLOAT32).outputs


def test_looking_ahead_changes_no_case_and_no_expected_value(monkeypatch):
    monkeypatch.setattr(lookahead, "_LEAD", 0)
    operator = operator_named("grid_sample2d")

    def plan():
        return planned(Domain.whole(operator), 1, "float32")

    ahead = lookahead.looking_ahead(plan, operator, FLOAT32, with_gradients=True, cases=40)
    pairs = list(islice(ahead, 45))
    assert [recipe for recipe, _ in pairs] == list(islice(plan(), 45))
    assert [bool(foreseen) for _, foreseen in pairs] == [True] * 40 + [False] * 5
    for recipe, foreseen in pairs[:40]:
        for name, expected in recipe.build(FLOAT32).gradients.items():
            assert np.array_equal(expected.bound, foreseen.gradients[name].bound)
