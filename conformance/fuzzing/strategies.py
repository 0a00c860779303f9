"""`convspec.cases`: a Hypothesis strategy over an operator's cases, derived from its spec.

Each factor's level and variant are draws of their own, simplest first, so Hypothesis can shrink a
case one thing at a time. The solver then makes the call valid, so nothing is filtered out.
"""

from operator import itemgetter
from pathlib import Path
from random import Random

from hypothesis import strategies as st

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.covering import allowed_levels, tickets
from convspec.conformance.generation.factors import Level, Selection, factors_of
from convspec.conformance.generation.outline import Outline
from convspec.conformance.settings import PathLike
from convspec.spec.errors import ConvspecError
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import precision_named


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

    return without_mutations(st.builds(build, _selections(domain), st.integers(0, 2**32 - 1)))


def without_mutations[T](strategy: st.SearchStrategy[T]) -> st.SearchStrategy[T]:
    """Hypothesis follows each example with five in which one draw is copied over another.

    Here that mostly repeats the case. It leaves the elements of a unique list alone.
    """
    return st.lists(strategy, min_size=1, max_size=1, unique_by=id).map(itemgetter(0))


@st.composite
def _selections(draw: st.DrawFn, domain: Domain) -> Selection:
    levels: list[Level] = []
    variants = {}
    for name, candidates in factors_of(domain).items():
        levels.append(draw(st.sampled_from(tickets(allowed_levels(candidates, levels)))))
        variants[name] = draw(st.sampled_from(levels[-1].variants))
    return Selection.of(variants)
