"""Says which kernel and which libraries a backend is, so that reports about different ones are
never added up."""

import ast
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

LIBRARIES = ("numpy", "torch", "torchvision", "triton", "cupy", "jax", "onnxruntime")
_KERNEL_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
    ".cl",
    ".ptx",
    ".cubin",
    ".so",
    ".dylib",
)


@contextmanager
def kernel_files_read() -> Iterator[set[Path]]:
    """Collects the kernels' sources and libraries that are opened, or handed to a compiler, inside
    the block."""
    files, is_watching = set[Path](), True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if is_watching and event in ("open", "ctypes.dlopen", "subprocess.Popen"):
            named = arguments[1] if event == "subprocess.Popen" else arguments[:1]
            paths = (
                os.fsdecode(name) for name in named if isinstance(name, str | bytes | os.PathLike)
            )
            files.update(Path(path).absolute() for path in paths if path.endswith(_KERNEL_SUFFIXES))

    sys.addaudithook(note)
    try:
        yield files
    finally:
        is_watching = False  # A hook cannot be removed.


def source_digest(module: Any, kernel_files: set[Path]) -> str:
    """Covers the backend's file, and what it loaded from its own folder or the current one."""
    own = Path(getattr(module, "__file__", None) or ".").resolve()
    others = [
        m
        for name, m in list(sys.modules.items())
        if name.partition(".")[0] not in ("convspec", "__main__", "__mp_main__")
    ]
    loaded = {
        Path(file) for other in others if isinstance(file := _attribute(other, "__file__"), str)
    }
    # An installed file's folder holds every other library too.
    folders = [own.parent] * (not is_installed(own) or bool(getattr(module, "__package__", ""))) + [
        Path.cwd()
    ]

    def is_ours(path: Path) -> bool:
        is_standard = path.is_relative_to(Path(os.__file__).parent) and not is_installed(path)
        inside = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
        return not is_standard and not all(map(is_installed, inside))

    ours = {own, *filter(is_ours, loaded | kernel_files), *_imported_later(own)}
    # By content alone, because each machine has its own paths and may have its own line ends.
    contents = sorted(
        sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest()
        for path in ours
        if path.is_file()
    )
    return sha256(b"".join(contents)).hexdigest()[:12]


def _imported_later(file: Path) -> Iterator[Path]:
    """The neighbours that the file's functions may import when they are called."""
    nodes = ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ()
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        for name in (
            [node.module or ""]
            if isinstance(node, ast.ImportFrom)
            else [alias.name for alias in node.names]
        ):
            path = file.parent.joinpath(*name.split("."))
            yield from (path.parent / f"{path.name}.py", path / "__init__.py")


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def packages_used(module: Any) -> set[str]:
    """The top-level packages of what the backend's own names refer to."""
    values = getattr(module, "__dict__", {}).values()
    homes = (
        value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        for value in values
    )
    return {home.partition(".")[0] for home in homes if isinstance(home, str)}


def library_versions(module: Any) -> dict[str, str]:
    names = [*LIBRARIES, *sorted(packages_used(module) - sys.stdlib_module_names)]
    return {
        name: str(version)
        for name in names
        if (version := _attribute(sys.modules.get(name), "__version__"))
    }


def _attribute(module: Any, name: str) -> Any:
    """Without waking a module that loads lazily."""
    return inspect.getattr_static(module, name, None)
