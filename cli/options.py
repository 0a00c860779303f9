"""The options that several commands share.

None means that pyproject.toml, or else the default, decides.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convspec.conformance.defaults import BUDGET, CASES, SEED, TIMEOUT

Backends = Annotated[
    list[str] | None,
    Argument(
        metavar="[BACKEND]...",
        help="A .py file, a module, an entry point, or numpy, cupy, cupy:emulated, torch[:DEVICE], "
        "jax or "
        "onnxruntime[:PROVIDER]. Default: those of NumPy, "
        "CuPy and PyTorch that this machine can run.",
    ),
]
Ops = Annotated[
    list[str] | None,
    Option("--op", metavar="NAME", help="Only these operators or families, with commas between."),
]
Dtypes = Annotated[
    list[str] | None, Option("--dtype", metavar="D", help="Only these dtypes, as in fp32,bf16.")
]
Cases = Annotated[
    int | None, Option(metavar="N", help=f"Cases for each operator and dtype; {CASES} in check.")
]
Seed = Annotated[
    int | None,
    Option(metavar="N", help=f"The same seed gives the same cases; {SEED}, or random in fuzz."),
]
Jobs = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Processes to work in; 1, or in check one for each core with built-in CPU backends.",
    ),
]
Strict = Annotated[
    bool | None,
    Option(
        "--strict/--no-strict",
        help="Also try invalid calls, empty batches, infinities, NaN and exact ties.",
    ),
]
Huge = Annotated[
    bool | None,
    Option("--huge/--no-huge", help="Also try tensors past 2^31 elements, where memory allows."),
]
Bench = Annotated[
    bool | None, Option("--bench/--no-bench", help="Also time each operator on a real workload.")
]
Baseline = Annotated[
    str | None,
    Option(metavar="BACKEND", help="What speed is compared with; PyTorch, or else the first."),
]
Timeout = Annotated[
    float | None, Option(metavar="S", help=f"Seconds that one call may take; {TIMEOUT}.")
]
Budget = Annotated[
    str | None, Option(metavar="S", help=f"Backend seconds for one operator and dtype; {BUDGET}.")
]
WriteKnown = Annotated[
    Path | None,
    Option(metavar="FILE", help="Add known-failure entries for this run's failures to this file."),
]
Known = Annotated[
    Path | None, Option(metavar="FILE", help="Known failures, in place of built-in ones.")
]
Specs = Annotated[
    list[Path] | None,
    Option("--spec", metavar="PATH", help="Your own spec file, or a folder of them."),
]
Shard = Annotated[str | None, Option(metavar="I/N", help="Only part I of N, counting from 1.")]
Json = Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write it as JUnit XML.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write it as one HTML page.")]
Markdown = Annotated[
    Path | None, Option(metavar="FILE", help="Write a summary for a CI job's page.")
]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]
