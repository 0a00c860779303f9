"""What "Only when" says, and the hints beside it."""

import numpy as np
import pytest

from convspec import check
from convspec.conformance.call_tables.table import CallTable
from convspec.conformance.cases.conditions import holds_in
from convspec.conformance.cases.domain import Domain
from convspec.conformance.diagnosis.search import diagnose
from convspec.conformance.generation.layers import realistic_layers
from convspec.spec.model.catalog import operator_named


def diagnosed(op, true, smallest, fails=lambda: True):
    """Of a kernel that is only imagined, so that it takes no time."""
    operator = operator_named(op)
    domain = Domain.whole(operator)

    def run(call, layouts):
        return bool(CallTable.of(domain, [(call, layouts)]).holds(true)[0]) and fails()

    failing = CallTable.of(domain, [(operator.call({"N": 1, "C": 1, "L": 1} | smallest), {})])
    assert holds_in(true, operator, failing.call(0)[0].scope)
    return diagnose(failing, [], run, lambda: True)


@pytest.mark.parametrize(
    ("op", "true", "smallest"),
    [
        ("conv2d", "Ci > 16 and M > 16", {"C": 17, "O": 1, "L": 17, "K": 1}),
        ("conv2d", "groups == C > 1 and K == 5", {"C": 2, "O": 2, "L": 5, "K": 5, "groups": 2}),
        ("conv2d", "N * prod(M) >= 2048 and O % 8 != 0", {"N": 2048, "O": 1, "K": 1}),
        ("conv2d", "any(stride != dilation) and C > 8", {"C": 9, "O": 1, "K": 1, "stride": (1, 2)}),
        ("conv1d", "C * K[0] > 1024", {"C": 1025, "O": 1, "K": 1}),
        (
            "conv1d",
            "L > 100 and padding_mode == 'reflect'",
            {"L": 101, "O": 1, "K": 1, "padding_mode": "reflect"},
        ),
        ("resize2d", "size == 2 * L and L[0] > L[1]", {"L": (2, 1), "size": (4, 2)}),
        ("roi_align", "R * C > 65535", {"C": 256, "R": 256, "output_size": 1}),
    ],
)
def test_the_condition_is_the_true_one_on_real_layers(op, true, smallest):
    diagnosis = diagnosed(op, true, smallest)
    assert diagnosis.strength == "exact" and len(diagnosis.clauses) == len(true.split(" and "))
    layers = realistic_layers(Domain.whole(operator_named(op)), np.random.default_rng(5))
    assert (layers.holds(diagnosis.condition) == layers.holds(true)).mean() > 0.995


def test_a_fault_that_strikes_at_random_gets_no_accidental_clauses():
    rng = np.random.default_rng(0)
    smallest = {"O": 1, "K": 1, "stride": 2}
    diagnosis = diagnosed("conv1d", "stride > 1", smallest, lambda: bool(rng.random() < 0.5))
    assert (diagnosis.condition, diagnosis.strength) == ("stride > 1", "necessary")


def findings_of(backend, source, **options):
    return check(backend(source), **{"cases": 60} | options).results[0].findings


def test_it_says_so_when_no_condition_is_found(backend):
    (finding,) = findings_of(
        backend,
        """
        def conv1d(x, w):
            return right.conv1d(x, w) + bool(0.6 < abs(x.flat[0]) < 0.8)
        """,
    )
    assert finding.when is None and "no condition" in finding.hints[0]


def test_a_depthwise_fault_is_called_that(backend):
    source = """
        def conv1d(x, w, groups):
            return right.conv1d(x, w, groups=groups) + (groups == x.shape[1] > 1)
    """
    (finding,) = findings_of(backend, source)
    assert finding.when == "groups == C > 1" and "depthwise" in finding.hints[0]


def test_gradients_that_fail_together_are_one_finding_and_others_are_apart(backend):
    source = """
        def conv1d(x, w, bias, stride, dilation):
            return right.conv1d(x, w, bias=bias, stride=stride, dilation=dilation)
        def conv1d_backward(grad, x, w, bias, stride, dilation):
            g = right.conv1d_backward(grad, x, w, bias=bias, stride=stride, dilation=dilation)
            g["x"], g["weight"] = g["x"] + (stride[0] > 1), g["weight"] + (stride[0] > 1)
            return g | ({"bias": g["bias"] + 1} if bias is not None and dilation[0] > 1 else {})
    """
    found = {finding.tensor: finding for finding in findings_of(backend, source)}
    assert found.keys() == {"dx", "dbias"}
    assert found["dx"].when == "stride > 1" and "dweight" in found["dx"].hints[-1]
    assert "dilation > 1" in found["dbias"].when


def test_one_fault_is_shown_once_across_ranks_and_named_at_once(backend, cli):
    path = backend("""
        def conv1d(x, w, stride): return right.conv1d(x, w, stride=stride) + (max(stride) > 1)
        def conv2d(x, w, stride): return right.conv2d(x, w, stride=stride) + (max(stride) > 1)
    """)
    run = cli("check", path, "--cases", 40)
    assert run.stdout.count("Only when") == 1
    assert "As in conv1d, when any(stride > 1)" in run.stdout
    assert run.stdout.partition("FAIL")[0].count("Found in") == 2


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        (
            "def resize1d(x, size): return right.resize1d(x, size=size, coordinates='asymmetric')",
            "with coordinates='asymmetric'",
        ),
        ("def conv2d(x, w): return right.conv2d(x, w[..., ::-1, ::-1])", "with weight flipped"),
        ("def grid_sample2d(x, grid): return right.grid_sample2d(x, grid[..., ::-1])", "x and y"),
        ("def conv1d(x, w, bias): return right.conv1d(x, w)", "without bias"),
        # Near another convention, but not it.
        ("def conv2d(x, w): return right.conv2d(x, w[..., ::-1])", None),
    ],
)
def test_another_convention_is_named_only_if_it_matches(backend, source, hint):
    hints = [text for finding in findings_of(backend, source, cases=30) for text in finding.hints]
    matching = [text for text in hints if "matches what the spec gives" in text]
    assert hint in matching[0] if hint else not matching


def test_a_gradient_that_is_sometimes_wrong_alone_joins_its_output(backend):
    # On sparse data the lost channel may add nothing to y, while dx still lacks it.
    path = backend("""
        ARRAYS = "torch"
        DTYPES = ["float32"]
        import torch
        def conv1d(x, w):
            if x.shape[1] > 4:
                x, w = x[:, :-1], w[:, :-1]
            return torch.conv1d(x, w)
    """)
    (finding,) = check(path).results[0].findings
    assert finding.when == "C > 4"
