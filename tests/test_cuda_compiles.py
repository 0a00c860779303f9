"""Every kernel instantiation goes through CuPy's own call of NVRTC, which needs no driver."""

import io
import re

import pytest
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import compiler, nvrtc

from convspec.backends.cupy.gpu import OPTIONS
from convspec.backends.cupy.planning.sources import FOLDER, read_kernels, read_source


@pytest.fixture(autouse=True)
def _without_a_driver(monkeypatch):
    """CuPy remembers this for each device, and so asks which one is current."""
    name = "_get_arch_for_options_for_nvrtc"
    monkeypatch.setattr(compiler, name, lambda arch: (f"-arch=sm_{arch}", "cubin"))


def compile_with_cupy(source, expressions, architecture):
    # A RawModule adds the first two. Without its cache, NVRTC 13 runs ptxas, which then reports.
    options = [*OPTIONS, "-ftz=true", f"-I{find_nvidia_header_directory('cudart')}"]
    options += ["--ptxas-options=-v", *["--no-cache"] * (nvrtc.getVersion() >= (13, 0))]
    log = io.StringIO()
    _, names = compiler.compile_using_nvrtc(
        source, tuple(options), architecture, name_expressions=expressions, log_stream=log
    )
    return log.getvalue(), names


@pytest.mark.parametrize(("architecture", "index_bits"), [("80", 64), ("90", 32)])
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.cu")), ids=lambda path: path.name)
def test_every_instantiation_compiles_and_float32_does_not_spill(path, architecture, index_bits):
    source = read_source(path)
    kernels = list(read_kernels(source).values())
    assert len(kernels) == source.count("__global__")
    expressions = [expression for kernel in kernels for expression in kernel.expressions()]
    log, names = compile_with_cupy(kernels[0].source_with(index_bits), expressions, architecture)
    assert "warning" not in log and names.keys() == set(expressions)
    for expression, name in names.items():
        spilt = re.search(
            rf"properties for {name}\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", log
        )
        assert "<float" not in expression or spilt.groups() == ("0", "0"), expression
