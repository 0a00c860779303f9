"""`export`: writes cases with their expected values and bounds, for kernels outside Python."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.solver import solve
from convspec.conformance.files import make_folder, write_atomically
from convspec.conformance.generation.plan import planned
from convspec.conformance.linting.lint import checked_catalog
from convspec.conformance.runs.run import one_thread
from convspec.conformance.settings import Settings
from convspec.spec.arguments import GRAD
from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.expected import Expected
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import select
from convspec.spec.numerics.precision import PRECISIONS, Array, dtype_names

_FORMAT = 1
# A narrow --supports leaves nothing near some planned cases.
_DRAWS_PER_CASE = 10


def export_cases(settings: Settings, supports: str, out: Path) -> int:
    """Cases as `check` plans them, but for the large layers. Returns how many were written."""
    operators = select(checked_catalog(settings.spec), settings.ops)
    dtypes = dtype_names(settings.dtypes or ["float32"])
    place = Place("--supports")
    domains = [Domain.restricted(each, each.keywords, supports, place) for each in operators]
    for operator in (domain.operator for domain in domains if solve(domain) is None):
        raise ConvspecError(f"no valid case of {operator.name} was found that meets {supports}")
    if out.is_dir() and any(out.iterdir()):
        raise ConvspecError(
            f"{out} is not empty; choose a new folder, so that no old cases are mixed in"
        )
    listed = []
    with one_thread():
        for domain in domains:
            for dtype in dtypes:
                for number, recipe in enumerate(_recipes(domain, settings, dtype)):
                    folder = f"{domain.operator.name}/{dtype}/{number:04}"
                    listed.append(_write_case(recipe.build(PRECISIONS[dtype]), out, folder))
    index = {"format": _FORMAT, "seed": settings.seed, "cases": listed}
    write_atomically(out / "cases.json", json.dumps(index, indent=1) + "\n")
    return len(listed)


def _recipes(domain: Domain, settings: Settings, dtype: str) -> Iterator[Recipe]:
    plan = planned(domain, settings.seed, dtype, with_large=False)
    draws = islice(plan, settings.cases * _DRAWS_PER_CASE)
    return islice(filter(None, draws), settings.cases)


def _write_case(case: Case, out: Path, folder: str) -> dict[str, object]:
    """Returns its entry in the index."""
    make_folder(out / folder)

    def save(stem: str, values: Array) -> str:
        if values.dtype.name == "bfloat16":
            # .npy has no bfloat16, and float32 holds its values exactly.
            values = values.astype(np.float32)
        path = f"{folder}/{stem}.npy"
        try:
            np.save(out / path, np.asarray(values, order="C"), allow_pickle=False)
        except OSError as error:
            raise ConvspecError(f"cannot write to {out / folder}: {error.strerror}") from None
        return path

    def save_result(stem: str, expected: Expected) -> dict[str, str]:
        return {key: save(f"{stem}.{key}", values) for key, values in _arrays(expected).items()}

    return {
        "op": case.operator.name,
        "dtype": case.precision.name,
        "attributes": case.call.attributes,
        "inputs": {name: save(name, values) for name, values in case.inputs.items()},
        "outputs": {name: save_result(name, each) for name, each in case.outputs.items()},
        GRAD: save(GRAD, case.grad),
        "gradients": {name: save_result(f"d{name}", each) for name, each in case.gradients.items()},
    }


def _arrays(expected: Expected) -> dict[str, Array]:
    arrays = {"expected": expected.value, "bound": expected.bound + expected.slack}
    if choices := expected.choices:
        arrays["alternatives"] = np.column_stack([choices.positions, choices.values]).astype(float)
    if pools := expected.pools:
        arrays["pools"] = pools.labels.astype(np.int64)
        arrays["pool_totals"] = np.column_stack([pools.totals, pools.add_up(expected.bound)])
    return arrays
