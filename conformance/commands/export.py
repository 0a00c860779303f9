"""Writes cases with their expected values and bounds, for kernels that Python cannot call."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve
from convspec.conformance.files import make_folder, write_atomically
from convspec.conformance.generation.plan import planned
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.runs.run import one_thread
from convspec.conformance.settings import Settings
from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.evaluation import Expected
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import select
from convspec.spec.numerics.precision import PRECISIONS, Array, dtype_names

FORMAT = 1
_DRAWS_PER_CASE = 10


def export_cases(settings: Settings, supports: str, out: Path) -> int:
    """The cases of a default `check`. Returns how many were written."""
    operators = select(checked_catalog(settings.spec), settings.ops)
    precisions = [PRECISIONS[name] for name in dtype_names(settings.dtypes or ["float32"])]
    domains = [Domain.restricted(op, frozenset(op.keywords), supports, Place("--supports")) for op in operators]
    for domain in (domain for domain in domains if solve(domain, {}) is None):
        raise ConvspecError(f"no valid case of {domain.operator.name} was found that meets {supports}")
    if out.is_dir() and any(out.iterdir()):
        raise ConvspecError(f"{out} is not empty; choose a new folder, so that no old cases are mixed in")
    listed = []
    with one_thread():
        for domain in domains:
            for precision in precisions:
                for number, recipe in enumerate(_recipes(domain, settings, precision.name)):
                    name = f"{domain.operator.name}/{precision.name}/{number:04}"
                    listed.append(_write_case(recipe.build(precision), out, name))
    index = {"format": FORMAT, "seed": settings.seed, "cases": listed}
    write_atomically(out / "cases.json", json.dumps(index, indent=1) + "\n")
    return len(listed)


def _recipes(domain: Domain, settings: Settings, dtype: str) -> Iterator[Recipe]:
    draws = islice(planned(domain, settings.seed, dtype), settings.cases * _DRAWS_PER_CASE)
    return islice(filter(None, draws), settings.cases)


def _write_case(case: Case, out: Path, name: str) -> dict[str, Any]:
    make_folder(out / name)

    def save(stem: str, values: Array) -> str:
        # .npy has no bfloat16, and float32 holds its values exactly.
        values = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
        try:
            np.save(out / name / f"{stem}.npy", np.asarray(values, order="C"), allow_pickle=False)
        except OSError as error:
            raise ConvspecError(f"cannot write to {out / name}: {error.strerror}") from None
        return f"{name}/{stem}.npy"

    def result(stem: str, expected: Expected) -> dict[str, str]:
        arrays = {"expected": expected.value, "bound": expected.bound + expected.slack}
        if expected.choices:
            arrays["alternatives"] = np.column_stack([expected.choices.positions, expected.choices.values]).astype(
                float
            )
        if expected.pools:
            labels, totals = expected.pools.labels, expected.pools.totals
            bounds = np.bincount(labels, expected.bound.reshape(-1), len(totals))
            arrays |= {"pools": labels.astype(np.int64), "pool_totals": np.column_stack([totals, bounds])}
        return {key: save(f"{stem}.{key}", values) for key, values in arrays.items()}

    return {
        "op": case.call.operator.name,
        "dtype": case.precision.name,
        "attributes": case.call.attributes,
        "inputs": {key: save(key, values) for key, values in case.inputs.items()},
        "outputs": {key: result(key, expected) for key, expected in case.outputs.items()},
        GRAD: save(GRAD, case.grad),
        "gradients": {key: result(f"d{key}", expected) for key, expected in case.gradients.items()},
    }
