"""The `convspec` command. Everything heavy is imported inside the command that needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Check convolution-family kernels against an executable specification.",
    epilog="Exit codes: 0 conforms, 1 does not conform, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


Specs = Annotated[
    list[Path] | None, typer.Option("--spec", metavar="PATH", help="Your own spec file, or a folder of them.")
]


@contextmanager
def _mistakes_exit_with_2() -> Iterator[None]:
    from convspec.spec.errors import ConvspecError

    try:
        yield
    except ConvspecError as error:
        from rich.console import Console

        from convspec.conformance.terminal import say

        say(Console(stderr=True), f"error: {error}")
        raise typer.Exit(2) from None


@app.command()
def check(
    backends: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BACKEND]...",
            help="A .py file, a module, an entry point, or numpy, cupy, cupy:emulated, torch or torch:DEVICE. "
            "Default: the built-in ones that this machine can run.",
        ),
    ] = None,
    op: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this operator or family.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="D", help="Only this dtype.")] = None,
    cases: Annotated[int, typer.Option(metavar="N", help="Cases for each operator and dtype.")] = 300,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same cases.")] = 1,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also try invalid calls, empty batches, infinities, NaN and exact ties.")
    ] = False,
    bench: Annotated[bool, typer.Option("--bench", help="Also time each operator on a real workload.")] = False,
    timeout: Annotated[float, typer.Option(metavar="S", help="Seconds after which a call counts as a hang.")] = 30,
    known: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known failures, in place of built-in ones.")
    ] = None,
    spec: Specs = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JSON.")] = None,
) -> None:
    """Run generated cases on backends and judge them by the spec."""
    with _mistakes_exit_with_2():
        from convspec.cli.checking import run_check

        options = {"ops": op or (), "dtypes": dtype or (), "cases": cases, "seed": seed, "spec": spec or ()}
        raise typer.Exit(
            run_check(backends or [], json, strict=strict, bench=bench, timeout=timeout, known=known, **options)
        )


@app.command("list")
def list_operators(spec: Specs = None) -> None:
    """List the operators."""
    with _mistakes_exit_with_2():
        from convspec.cli.describing import list_all

        list_all(spec or [])


@app.command()
def show(op: Annotated[str, typer.Argument(metavar="OP")], spec: Specs = None) -> None:
    """Show an operator's signature, shapes, rules, formulas and examples."""
    with _mistakes_exit_with_2():
        from convspec.cli.describing import describe

        describe(op, spec or [])


@app.command()
def lint(specs: Annotated[list[Path], typer.Argument(metavar="SPEC.yaml...")]) -> None:
    """Check a spec's schema, names, examples, gradient formulas and laws."""
    with _mistakes_exit_with_2():
        from convspec.cli.describing import lint_all

        raise typer.Exit(lint_all(specs))
