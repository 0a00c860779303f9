import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout_with_no_framework(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = (source / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    for framework in ("torch", "cupy", "jax"):
        (site / f"{framework}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    program = "import convspec.cli.main as cli; print(cli.__file__); cli.app()"
    result = subprocess.run(
        [sys.executable, "-S", "-c", program, "check", "--cases=2", "--dtype=float32"],
        env=os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{sysconfig.get_path('purelib')}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(site))
    assert "torch cannot run here\n    torch is not installed" in result.stdout
