"""Reads the kernels' text and signatures, so that launches are checked against the very code that
runs."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

FOLDER = Path(__file__).parents[1] / "kernels"
C_TYPES: dict[DType, str] = {
    np.dtype(np.float64): "double",
    np.dtype(np.float32): "float",
    np.dtype(np.float16): "__half",
    np.dtype(ml_dtypes.bfloat16): "__nv_bfloat16",
}

_KERNEL = re.compile(
    r"^(?:// variants: (?P<constants>[\w, ]+) = (?P<variants>[^\n]+)\n"
    r")?template <(?P<template>[^>]*)>\n"
    r"__global__ void (?P<name>\w+)\((?P<parameters>[^)]*)\) \{(?P<body>.*?)^\}",
    re.MULTILINE | re.DOTALL,
)


def sum_type(dtype: DType) -> DType:
    return dtype if dtype == np.float64 else np.dtype(np.float32)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """A scalar type, `Axes`, or for a tensor its element type."""
    is_tensor: bool = False
    is_packed: bool = False
    is_written: bool = False


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    source: str
    types: tuple[str, ...]
    constants: tuple[str, ...]
    variants: tuple[tuple[int, ...], ...]
    """The values that the constants may take together."""
    parameters: tuple[Parameter, ...]
    has_barrier: bool

    def source_with(self, index_bits: int) -> str:
        return f"#define INDEX_BITS {index_bits}\n{self.source}"

    def expression(self, dtypes: tuple[DType, ...], variant: tuple[int, ...]) -> str:
        return (
            f"{self.name}<{', '.join([*(C_TYPES[dtype] for dtype in dtypes), *map(str, variant)])}>"
        )

    def expressions(self) -> Iterator[str]:
        """Every instantiation that can be launched."""
        for dtypes, variant in product(product(C_TYPES, repeat=len(self.types)), self.variants):
            if len(set(map(sum_type, dtypes))) == 1:
                yield self.expression(dtypes, variant)


def read_source(path: Path) -> str:
    """The file with our own headers pasted in, so that a compiler's cache notices when one
    changes."""
    text = path.read_text(encoding="utf-8").replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"', lambda include: read_source(FOLDER / include[1]), text)


def read_kernels(source: str) -> dict[str, Kernel]:
    kernels = {}
    for match in _KERNEL.finditer(source):
        constants = tuple(re.findall(r"\w+", match["constants"] or ""))
        variants = ast.literal_eval(f"[{match['variants'] or '()'}]")
        kernels[match["name"]] = Kernel(
            match["name"],
            source,
            types=tuple(re.findall(r"typename (\w+)", match["template"])),
            constants=constants,
            variants=tuple(
                variant if isinstance(variant, tuple) else (variant,) for variant in variants
            ),
            parameters=tuple(map(_parameter, match["parameters"].split(","))),
            has_barrier="__syncthreads" in match["body"],
        )
    return kernels


def _parameter(text: str) -> Parameter:
    declared, name = text.strip().rsplit(" ", 1)
    if tensor := re.fullmatch(r"(Tensor|Packed)<(const )?(.+)>", declared):
        return Parameter(
            name,
            tensor[3],
            is_tensor=True,
            is_packed=tensor[1] == "Packed",
            is_written=not tensor[2],
        )
    return Parameter(name, declared)


@cache
def built_in_kernels() -> dict[str, Kernel]:
    sources = map(read_source, sorted(FOLDER.glob("*.cu")))
    return {name: kernel for source in sources for name, kernel in read_kernels(source).items()}
