"""The error bounds against float32 itself, and the matrix product against the general path."""

from math import prod
from random import Random

import numpy as np
import pytest

from convspec.spec.evaluation.evaluation import Evaluation
from convspec.spec.model.catalog import read_operators
from convspec.spec.numerics import contraction
from convspec.spec.numerics.contraction import Broadcasting, MatrixProduct, contract, multiplier_for
from convspec.spec.numerics.precision import PRECISIONS
from convspec.spec.numerics.real import Real

FLOAT32 = PRECISIONS["float32"]
SPEC = """
name: formula
about: A sum over a random expression.
dimensions: {{N: {{about: rows}}, C: {{about: terms}}}}
inputs: {{x: {{shape: "N, C"}}, w: {{shape: "N, C"}}}}
outputs: {{y: {{shape: "N"}}}}
indices: {{n: N, c: C}}
forward: "y[n] += {}"
"""
# Each form in the formula language, and what a float32 kernel would do for it.
FORMS = [
    ("({} + {})", np.add),
    ("({} - {})", np.subtract),
    ("({} * {})", np.multiply),
    ("({} / {})", lambda a, b: np.where(b == 0, np.float32(0), a / b)),
    ("max({}, {})", np.maximum),
    ("min({}, {})", np.minimum),
    ("abs({})", np.abs),
    ("sqrt({})", lambda a: np.sqrt(np.maximum(a, 0))),
    ("sin({})", np.sin),
    ("cos({})", np.cos),
    ("floor({})", np.floor),
    ("round_even({})", np.rint),
    ("({} if {} < {} else 1)", lambda a, b, c: np.where(b < c, a, np.float32(1))),
]


def random_expression(rng, tensors, depth):
    """Its text, and its value in float32."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice(["x", "w", "x", "w", 3, 0.5, 0.1])
        if leaf in tensors:
            return f"{leaf}[n, c]", tensors[leaf]
        return str(leaf), np.full_like(tensors["x"], leaf)
    form, function = rng.choice(FORMS)
    operands = [random_expression(rng, tensors, depth - 1) for _ in range(form.count("{}"))]
    texts, values = zip(*operands)
    # A condition on constants picks its branch first, and the index of the sum may go with it.
    if " if " in form and "[n, c]" not in texts[1] + texts[2]:
        return random_expression(rng, tensors, depth)
    return form.format(*texts), function(*values)


def test_random_formulas_in_float32_stay_within_their_bound(tmp_path):
    rng = Random(0)
    shares_of_bound = []
    for seed in range(200):
        shape = (40, rng.choice([1, 1, 3, 50]))
        data = np.random.default_rng(seed).uniform(-4, 4, (2, *shape)).astype(np.float32)
        # Quarters put many values exactly on a jump or a tie.
        tensors = dict(zip("xw", np.rint(4 * data) / 4 if seed % 3 == 0 else data))
        with np.errstate(all="ignore"):
            text, terms = random_expression(rng, tensors, depth=4)
        if "[n, c]" not in text:
            continue
        (tmp_path / "spec.yaml").write_text(SPEC.format(text))
        call = read_operators(tmp_path / "spec.yaml")["formula"].bind(
            dict.fromkeys("xw", shape), {}
        )
        # The tensor's own bound, without the floor that would hide a mistake in it.
        y = Evaluation(call, tensors, FLOAT32).forward()["y"]
        right, bound = y.shaped(y.total.value), y.shaped(y.total.error)
        for observed in (np.cumsum(terms, axis=1)[:, -1], terms[:, ::-1].sum(axis=1)):
            assert observed.dtype == np.float32
            errors = np.abs(observed - right)
            assert np.all(errors <= bound), text
            shares_of_bound.append(np.max(errors / np.maximum(bound, 1e-300)))
    # A bound of infinity would hold too.
    assert len(shares_of_bound) > 300 and np.mean(np.array(shares_of_bound) > 0.01) > 0.6


def random_factor(rng, sizes):
    shape = [size if rng.random() < 0.65 else 1 for size in sizes]
    value = rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.8)
    error, slack = (rng.random(shape) if rng.random() < 0.5 else None for _ in range(2))
    return Real(value, error, slack)


@pytest.mark.parametrize("seed", range(40))
def test_the_matrix_product_equals_the_general_path(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, rng.integers(2, 6))
    factors = [random_factor(rng, sizes) for _ in range(rng.integers(1, 5))]
    summed = {axis for axis in range(-len(sizes), 0) if rng.random() < 0.5}
    sums = []
    for path in (Broadcasting, MatrixProduct):
        monkeypatch.setattr(contraction, "multiplier_for", path)
        sums.append(contract(factors, summed, PRECISIONS["bfloat16"]))
    general, matrix = sums
    terms = prod(factor.value for factor in factors)
    assert np.allclose(general.value, terms.sum(tuple(summed), keepdims=True))
    for name in ("value", "magnitude", "count", "error", "slack", "largest_term"):
        ours, theirs = getattr(matrix, name), getattr(general, name)
        assert ours is theirs is None or np.allclose(ours, theirs), name


def test_only_a_sum_that_reuses_its_operands_is_a_matrix_product():
    assert type(multiplier_for((64, 1, 64), (1, 64, 64), {-1})) is MatrixProduct
    assert type(multiplier_for((64, 64, 64), (1, 64, 64), {-1})) is Broadcasting
