"""The `convspec` command. Everything heavy is imported inside the command that needs it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from convspec.cli import options as o
from convspec.conformance.defaults import FUZZ_TIME

app = typer.Typer(
    help="Check convolution-family kernels against an executable specification.",
    epilog="Exit codes: 0 conforms, 1 does not conform, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _ReportingCommand(TyperCommand):
    """Even a mistyped option must not leave an older run's pass in the files that this one was to
    write."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", 2):
                from convspec.cli.outputs import withdraw_old_reports

                withdraw_old_reports(words, f"the command line has a mistake: {error}")
            raise


@contextmanager
def _mistakes_exit_with_2() -> Iterator[None]:
    from convspec.spec.errors import ConvspecError

    try:
        yield
    except typer.Exit:
        raise
    except Exception as error:
        from convspec.conformance.report.formats.terminal import error_console, say

        # Python's own exit code for an exception is 1, which would blame the backend.
        message = (
            error
            if isinstance(error, ConvspecError)
            else f"convspec itself failed:\n{traceback.format_exc()}"
        )
        say(error_console(), f"error: {message}")
        raise typer.Exit(2) from None


@app.command(cls=_ReportingCommand)
def check(
    backends: o.Backends = None,
    ops: o.Ops = None,
    dtypes: o.Dtypes = None,
    cases: o.Cases = None,
    seed: o.Seed = None,
    jobs: o.Jobs = None,
    strict: o.Strict = None,
    huge: o.Huge = None,
    bench: o.Bench = None,
    timeout: o.Timeout = None,
    budget: o.Budget = None,
    known: o.Known = None,
    write_known: o.WriteKnown = None,
    spec: o.Specs = None,
    shard: o.Shard = None,
    json: o.Json = None,
    junit: o.Junit = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
) -> None:
    """Run generated cases on backends and judge them by the spec."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.running import check

        raise typer.Exit(check(arguments))


@app.command(cls=_ReportingCommand)
def fuzz(
    backends: o.Backends = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help=f"How long, as in 90s or 1h30m; {FUZZ_TIME}.")
    ] = None,
    database: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where failures are kept; .hypothesis/examples."),
    ] = None,
    ops: o.Ops = None,
    dtypes: o.Dtypes = None,
    cases: o.Cases = None,
    seed: o.Seed = None,
    jobs: o.Jobs = None,
    strict: o.Strict = None,
    bench: o.Bench = None,
    timeout: o.Timeout = None,
    budget: o.Budget = None,
    known: o.Known = None,
    write_known: o.WriteKnown = None,
    spec: o.Specs = None,
    shard: o.Shard = None,
    json: o.Json = None,
    junit: o.Junit = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
) -> None:
    """Explore larger and stranger cases until the time is up."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.running import fuzz

        raise typer.Exit(fuzz(arguments))


@app.command()
def replay(
    report: Annotated[Path, typer.Argument(metavar="REPORT.json")],
    backend: Annotated[
        str | None, typer.Argument(metavar="[BACKEND]", help="Default: the one that failed.")
    ] = None,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="For a debugger or a sanitizer.")
    ] = False,
    timeout: o.Timeout = None,
    budget: o.Budget = None,
    spec: o.Specs = None,
    json: o.Json = None,
    junit: o.Junit = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
) -> None:
    """Run a report's findings again."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.running import replay

        raise typer.Exit(replay(arguments))


@app.command(cls=_ReportingCommand)
def bench(
    backends: o.Backends = None,
    ops: o.Ops = None,
    dtypes: o.Dtypes = None,
    baseline: o.Baseline = None,
    cases: o.Cases = None,
    timeout: o.Timeout = None,
    budget: o.Budget = None,
    known: o.Known = None,
    write_known: o.WriteKnown = None,
    spec: o.Specs = None,
    shard: o.Shard = None,
    json: o.Json = None,
    junit: o.Junit = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
) -> None:
    """Time backends side by side on workloads from real networks."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.running import bench

        raise typer.Exit(bench(arguments))


@app.command()
def report(
    reports: Annotated[list[Path], typer.Argument(metavar="REPORT.json...")],
    write_known: o.WriteKnown = None,
    json: o.Json = None,
    junit: o.Junit = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
) -> None:
    """Merge stored reports, and show or convert the result."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.running import report

        raise typer.Exit(report(arguments))


@app.command()
def export(
    out: o.Out,
    ops: Annotated[list[str], typer.Option("--op", metavar="NAME", help="An operator or family.")],
    dtypes: o.Dtypes = None,
    cases: o.Cases = None,
    seed: o.Seed = None,
    supports: Annotated[
        str, typer.Option(metavar="CONDITION", help="Only cases that meet it.")
    ] = "",
    spec: o.Specs = None,
) -> None:
    """Write cases with expected values and bounds, as JSON and .npy files."""
    arguments = dict(locals())
    with _mistakes_exit_with_2():
        from convspec.cli.writing import export

        export(arguments)


@app.command()
def new(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    ops: Annotated[list[str], typer.Option("--op", metavar="NAME", help="An operator or family.")],
    arrays: Annotated[
        str, typer.Option(metavar="KIND", help="numpy, cupy, jax, torch or torch:DEVICE.")
    ] = "numpy",
    spec: o.Specs = None,
) -> None:
    """Write a backend file to start from."""
    with _mistakes_exit_with_2():
        from convspec.cli.writing import new_backend

        new_backend(file, ops, arrays, spec or [])


@app.command()
def docs(out: o.Out, ops: o.Ops = None, spec: o.Specs = None) -> None:
    """Write a reference page, with figures, for each operator family."""
    with _mistakes_exit_with_2():
        from convspec.cli.writing import write_docs

        write_docs(out, ops or [], spec or [])


@app.command("list")
def list_operators(spec: o.Specs = None) -> None:
    """List the operators."""
    with _mistakes_exit_with_2():
        from convspec.cli.describing import list_all

        list_all(spec or [])


@app.command()
def show(op: Annotated[str, typer.Argument(metavar="OP")], spec: o.Specs = None) -> None:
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
