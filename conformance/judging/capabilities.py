"""What a backend accepts, read from its functions' signatures and its settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from inspect import Parameter, Signature

from convspec.backends.loading import Description
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.spec.arguments import BACKWARD, GRAD
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import Catalog, select
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Precision

# Only a near-identical name is taken for a misspelt keyword, as `strides` is for `stride`.
_MISSPELLING_LIKENESS = 0.85
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True, eq=False)
class Capabilities:
    name: str
    description: Description
    domains: Mapping[str, Domain]
    backward_keywords: Mapping[str, frozenset[str]]
    """For each operator that has a backward function."""
    low_precision: Mapping[str, frozenset[str]]

    @property
    def may_have_autodiff(self) -> bool:
        return self.description.arrays not in ("numpy", "cupy")

    @property
    def is_torch(self) -> bool:
        return self.description.arrays.startswith("torch")

    def has_backward_function(self, operator: str) -> bool:
        return operator in self.backward_keywords

    def may_have_gradients(self, operator: str) -> bool:
        return self.has_backward_function(operator) or self.may_have_autodiff

    def declared_precision(self, operator: str, precision: Precision) -> Precision:
        """With the bounds that LOW_PRECISION asks for."""
        parts = self.low_precision.get(operator)
        return precision.lowered(parts) if parts else precision

    def as_declared(self, case: Case) -> Case:
        precision = self.declared_precision(case.operator.name, case.precision)
        return case if precision == case.precision else replace(case, precision=precision)

    def misspelt_parameters(self) -> Iterator[str]:
        """They have defaults, so the function still runs, but the keyword is never exercised."""
        for op, domain in self.domains.items():
            parameters = list(self.description.signatures[op].parameters)
            for name in parameters[len(domain.operator.required_inputs) :]:
                if name in domain.keywords:
                    continue
                unnamed = domain.unnamed_keywords
                for close in get_close_matches(name.lower(), unnamed, 1, _MISSPELLING_LIKENESS):
                    yield f"Should {name} be named {close}?"


def read_capabilities(name: str, description: Description, catalog: Catalog) -> Capabilities:
    try:
        return _read(name, description, catalog)
    except ConvspecError as error:
        raise ConvspecError(f"{name}: {error}") from None


def _read(name: str, description: Description, catalog: Catalog) -> Capabilities:
    signatures = description.signatures
    supports = dict(_by_operator(catalog, "SUPPORTS", description.supports))
    low_precision: dict[str, frozenset[str]] = {}
    for op, parts in _by_operator(catalog, "LOW_PRECISION", description.low_precision):
        low_precision[op] = parts.union(low_precision.get(op, ()))
    domains = {}
    backward_keywords = {}
    for op, operator in catalog.items():
        if op in signatures:
            keywords = _keywords_named(operator, signatures[op], is_backward=False)
            place = Place(f"SUPPORTS[{op!r}]")
            domains[op] = Domain.restricted(operator, keywords, supports.get(op, ""), place)
        if backward := signatures.get(op + BACKWARD):
            if op not in signatures:
                raise ConvspecError(f"it defines {op}{BACKWARD} but not {op}")
            backward_keywords[op] = _keywords_named(operator, backward, is_backward=True)
    if not domains:
        raise ConvspecError(
            "it defines no function named after an operator. `convspec list` gives the names."
        )
    return Capabilities(name, description, domains, backward_keywords, low_precision)


def _by_operator[Setting](
    catalog: Catalog, setting: str, table: Mapping[str, Setting]
) -> Iterator[tuple[str, Setting]]:
    """A key may name a whole family."""
    try:
        for key, value in table.items():
            yield from ((operator.name, value) for operator in select(catalog, [key]))
    except ConvspecError as error:
        raise ConvspecError(f"{setting}: {error}") from None


def _keywords_named(operator: Operator, signature: Signature, is_backward: bool) -> frozenset[str]:
    """The operator's keywords that a function takes. Raises if it could not be called at all."""
    name = operator.name
    positional = operator.required_inputs
    wanted = operator.signature
    if is_backward:
        name += BACKWARD
        positional = (GRAD, *positional)
        wanted = wanted.replace("(", f"{BACKWARD}({GRAD}, ", 1)
    parameters = signature.parameters
    takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    keywords = frozenset(key for key in operator.keywords if takes_all or key in parameters)
    try:
        bound = signature.bind_partial(*positional, **dict.fromkeys(keywords)).arguments
    except TypeError as error:
        raise ConvspecError(f"{name} cannot be called ({error}). Expected {wanted}") from None
    for key, parameter in parameters.items():
        is_required = parameter.default is parameter.empty and parameter.kind not in _VARIADIC
        if is_required and key not in bound:
            problem = f"{name} needs {key!r}, which {operator.name} does not have"
            raise ConvspecError(f"{problem}. {suggest(key, operator.keywords)}")
    for key, attribute in operator.spec.attributes.items():
        # A backward function can read an output size from the incoming gradient.
        if attribute.default is None and key not in keywords and not is_backward:
            raise ConvspecError(
                f"{name} must take {key!r}, which has no default. Expected {wanted}"
            )
    return keywords
