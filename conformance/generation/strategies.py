"""Hypothesis strategies over an operator's cases, derived from its spec.

Each variable, the layouts and the styles of data are separate draws, simplest first. So Hypothesis
can shrink a case, or change one thing in it. The solver then makes the call valid, so that nothing
is filtered out.
"""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import TypeVar

from hypothesis import strategies as st

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import CostLimits, cost
from convspec.conformance.generation.covering import Choose, chosen_selection
from convspec.conformance.generation.factors import Selection
from convspec.conformance.generation.outline import Outline
from convspec.conformance.settings import PathLike
from convspec.spec.arguments import GRAD
from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.inspection import count_terms
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import operator_named
from convspec.spec.model.variables import Variable
from convspec.spec.numerics.precision import PRECISIONS, precision_named

Item = TypeVar("Item")

# In a strange case, up to so many integers leave the planned levels and take any value.
_STRANGE_COUNTS = range(4)
# Such a value has up to this many bits. Libraries unroll a kernel's taps, and take minutes over
# thousands of them.
_EXTENT_BITS = 14
_KERNEL_BITS = 8
_ATTRIBUTE_BITS = 6
# From a few milliseconds to a few hundredths of a second.
_STRANGE_COSTS = (
    CostLimits(3_000, 12_000),
    CostLimits(10_000, 40_000),
    CostLimits(30_000, 100_000),
    CostLimits(60_000, 100_000),
)
# `cost` does not see a formula's inner loops, and in strange proportions those can be most of the
# work. This many terms take a few hundred megabytes.
_MOST_TERMS = 3_000_000
_SEEDS = st.integers(0, 2**32 - 1)


def cases(
    op: str, dtype: str = "float32", supports: str = "", spec: PathLike | None = None
) -> st.SearchStrategy[Case]:
    """Valid cases of an operator, optionally only those that meet a SUPPORTS condition."""
    operator = operator_named(op, *([Path(spec)] if spec else []))
    precision = precision_named(dtype)
    domain = Domain.restricted(operator, operator.keywords, supports, Place("supports"))

    def build(selection: Selection, seed: int) -> Case:
        rng = Random(seed)
        recipe = Outline.of(domain, selection, rng).recipe(rng)
        if recipe is None:
            raise ConvspecError(f"no valid case of {op} was found that meets {supports!r}")
        return recipe.build(precision)

    return st.builds(build, _selections(domain), _SEEDS)


def _drawing(draw: st.DrawFn) -> Choose:
    def choose(options: Sequence[Item]) -> Item:
        return options[draw(st.integers(0, len(options) - 1))]

    return choose


@st.composite
def _selections(draw: st.DrawFn, domain: Domain) -> Selection:
    return chosen_selection(domain, _drawing(draw))


@st.composite
def strange_recipes(draw: st.DrawFn, domain: Domain, seed: str) -> Recipe | None:
    """For fuzzing. Hypothesis favours some integers, so `seed` keeps the data from repeating."""
    rng = Random(f"{seed}/{draw(_SEEDS)}")
    return strange_recipe(domain, _drawing(draw), rng)


def strange_recipe(domain: Domain, choose: Choose, rng: Random) -> Recipe | None:
    """An ordinary case in which a few integers take any value, each order of magnitude as often.

    `choose` makes the choices that matter, and `rng` the rest.
    """
    outline = Outline.of(domain, chosen_selection(domain, choose), rng)
    free = [component for variable in domain.variables for component in variable.components]
    limits = choose(_STRANGE_COSTS)
    for _ in range(choose(_STRANGE_COUNTS)):
        component = choose(free)
        lowest = 2 ** choose(range(_most_bits(component.variable)))
        outline = outline.keeping(component, choose(range(lowest, 2 * lowest)))
    return outline.recipe(rng, limits)


def _most_bits(variable: Variable) -> int:
    if not variable.is_extent:
        return _ATTRIBUTE_BITS
    return _KERNEL_BITS if variable.role == "kernel" else _EXTENT_BITS


def fits_in_memory(recipe: Recipe) -> bool:
    if cost(recipe.call) < _STRANGE_COSTS[0].budget:
        return True
    if recipe.call.scratch > _STRANGE_COSTS[-1].ceiling:
        return False
    case = recipe.build(PRECISIONS["float32"])
    return count_terms(case.call, case.inputs, case.tensors[GRAD]) <= _MOST_TERMS
