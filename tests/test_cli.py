import json
import subprocess
import sys
from pathlib import Path

import pytest

from convspec.spec.model.catalog import built_in

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_correct_example_conforms(cli, tmp_path):
    result = cli(
        "check", EXAMPLES / "grid_sample.py", "--cases=50", "--dtype=float32", "--json=report.json"
    )
    assert result.returncode == 0
    assert "mode, padding_mode: not among" in result.stdout and "forward only" in result.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["format"], report["seed"]) == (1, 1)
    fixed = {
        "op": "grid_sample2d",
        "dtype": "float32",
        "status": "pass",
        "cases": 50,
        "declined": 0,
        "findings": [],
    }
    assert fixed.items() <= report["results"][0].items()


def test_the_wrong_example_fails_on_one_pixel(cli):
    result = cli("check", EXAMPLES / "grid_sample_wrong.py", "--cases=50")
    assert result.returncode == 1
    assert (
        "x (1, 1, 1, 1) = [[[[1]]]]" in result.stdout and "y[0, 0, 0, 0]: expected" in result.stdout
    )


def test_nan_stays_valid_json(cli, backend, tmp_path):
    cli("check", "numpy", backend("def conv1d(x, w): return right.conv1d(x, w) * np.nan"),
    "--op=conv1d", "--cases=3",
        "--dtype=float32", "--json=report.json")  # fmt: skip
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert report["results"][1]["findings"][0]["element"]["observed"] == "NaN"


def test_without_a_backend_the_built_in_ones_run(cli, tmp_path):
    result = cli(
        "check",
        "--op=affine_grid2d",
        "--dtype=float32",
        "--cases=3",
        "--bench",
        "--json=report.json",
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert result.returncode == 0 and "GFLOP/s" in result.stdout
    assert {"numpy", "torch"} <= {entry["backend"].partition(":")[0] for entry in report["results"]}
    assert len(report["timings"]) == len(report["results"]) and all(
        entry["gflops"] > 0 for entry in report["timings"]
    )
    assert all(f"{name} cannot run here" in result.stdout for name in report["unavailable"])


def test_a_wrong_kernel_is_not_timed(cli, tmp_path):
    arguments = "--cases=5", "--dtype=float32", "--bench", "--json=report.json"
    result = cli("check", EXAMPLES / "grid_sample_wrong.py", *arguments)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (result.returncode, result.stderr) == (1, "") and "GFLOP/s" not in result.stdout
    assert ([entry["status"] for entry in report["results"]], report["timings"]) == (["fail"], [])


def test_list_and_show(cli):
    listing = cli("list").stdout
    assert all(name in listing for name in built_in())
    page = cli("show", "conv_transpose2d").stdout
    assert (
        "conv_transpose2d(x, weight, *, bias=None" in page
        and "output_padding < max(stride, dilation)" in page
    )
    assert "hat(r) = max(0, 1 - abs(r))" in cli("show", "roi_align").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "numpi"], "Did you mean 'numpy'?"),
        (["check", "nowhere.py"], "nowhere.py: no such file"),
        (["check", "torch:gpu"], "cannot use the device 'gpu'"),
        (["check", "numpy", "--op=con2d"], "Did you mean 'conv2d'?"),
        (["check", "numpy", "--dtype=half"], "Choose from: float64, float32, tf32"),
        (["check", "numpy", "--cases=0"], "cases should be greater than or equal to 1"),
        (["check", "numpy", "--timeout=nan"], "timeout should be a finite number"),
        (["check", "numpy", "--known=none.yaml"], "none.yaml: No such file"),
        (["check", "numpy", "--json=no/report.json"], "is not a writable folder"),
        (["check", "numpy", "--case=1"], "--cases"),
        (["check", "numpy", "--shard=0/2"], "shard should look like 1/4"),
        (["check", "onnxruntime:tpu"], "has no provider 'tpu'"),
        (["fuzz", "numpy", "--time=soon"], "time should look like 90s"),
        (["bench", "numpy", "--baseline=torch"], "is not among the backends named"),
        (["export", "--op=conv1d", "--out=cases", "--supports=K < 0"], "no valid case"),
        (["new", "kernel.py", "--op=conv1d", "--arrays=tensorflow"], "Choose from: numpy"),
        (["replay", "none.json"], "none.json: No such file"),
        (["show", "pool"], "unknown operator 'pool'"),
    ],
)
def test_a_mistake_exits_with_2(cli, arguments, message):
    result = cli(*arguments)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr


def test_the_command_line_imports_nothing_heavy():
    program = (
        "import sys, convspec.cli.main; print({'numpy', 'pydantic', "
        "'hypothesis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
