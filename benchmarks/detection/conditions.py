"""The share of drawn conditions that some case of a default run meets. No kernel is run.

python benchmarks/detection/conditions.py [--op NAME] [--seeds 3] [--dtype float32] [--misses [5]]
"""

import argparse
from collections.abc import Mapping
from random import Random
from statistics import mean

from clauses import Condition, as_text, draw_condition
from default_run import DefaultRun
from layers import layers_of

from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

_CLAUSE_COUNTS = (3, 4)
# For each operator, seed and number of clauses. Three seeds then give a share to about 2 points.
_CONDITIONS = 200


def drawn_conditions(op: str, count: int, seed: int) -> list[Condition]:
    """They do not depend on the plan, so two plans are scored on the same ones."""
    rng = Random(f"{op} {count} {seed}")
    return [draw_condition(rng.choice(layers_of(op)), count, rng) for _ in range(_CONDITIONS)]


def unmet_conditions(op: str, seeds: range, dtype: str) -> dict[int, list[Condition]]:
    """By the number of clauses."""
    unmet: dict[int, list[Condition]] = {count: [] for count in _CLAUSE_COUNTS}
    for seed in seeds:
        run = DefaultRun(op, seed, dtype)
        for count in _CLAUSE_COUNTS:
            unmet[count] += [
                each for each in drawn_conditions(op, count, seed) if not run.meets(each)
            ]
    return unmet


def print_shares(title: str, shares: Mapping[int, float]) -> None:
    columns = (f"{count} clauses {share:6.1%}" for count, share in shares.items())
    print(f"{title:28}", *columns, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", choices=list(built_in()), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--dtype", default="float32", choices=list(PRECISIONS))
    parser.add_argument(
        "--misses", type=int, nargs="?", const=5, default=0, help="print so many unmet conditions"
    )
    options = parser.parse_args()
    rows = []
    for op in options.op or built_in():
        unmet = unmet_conditions(op, range(1, options.seeds + 1), options.dtype)
        drawn = options.seeds * _CONDITIONS
        rows.append({count: 1 - len(unmet[count]) / drawn for count in _CLAUSE_COUNTS})
        print_shares(op, rows[-1])
        for conditions in unmet.values():
            for condition in conditions[: options.misses]:
                print("  unmet:", as_text(condition))
    print_shares("overall", {count: mean(row[count] for row in rows) for count in _CLAUSE_COUNTS})


if __name__ == "__main__":
    main()
