"""Every kernel instantiation goes through NVRTC, which needs no driver."""

import re
from pathlib import Path

import pytest
from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from convspec.backends.cupy.gpu import OPTIONS
from convspec.backends.cupy.sources import FOLDER, read_kernels, read_source


def compile_with_nvrtc(source, expressions, architecture):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    for expression in expressions:
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
    # CuPy adds -ftz itself. Without the cache, ptxas always runs and so always reports.
    options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    options.append(f"-I{find_nvidia_header_directory('cudart')}")
    (status,) = nvrtc.nvrtcCompileProgram(
        program, len(options), [option.encode() for option in options]
    )
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    names = {
        expression: nvrtc.nvrtcGetLoweredName(program, expression.encode())[1]
        for expression in expressions
    }
    return log.decode(), {expression: name.decode() for expression, name in names.items()}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.cu")), ids=lambda path: Path(path).name)
def test_every_instantiation_compiles_and_float32_does_not_spill(path, architecture):
    source = read_source(path)
    kernels = read_kernels(source)
    assert len(kernels) == source.count("__global__")
    expressions = [expression for kernel in kernels.values() for expression in kernel.expressions()]
    log, names = compile_with_nvrtc(source, expressions, architecture)
    assert "warning" not in log
    for expression, name in names.items():
        spilt = re.search(
            rf"properties for {name}\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", log
        )
        assert "<float" not in expression or spilt.groups() == ("0", "0"), expression
