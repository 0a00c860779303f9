"""Finds and imports a backend, and describes what it offers. This runs in the worker."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from itertools import chain
from pathlib import Path
from typing import Any

from convspec.backends import identity
from convspec.backends.arrays import arrays_named, require
from convspec.backends.near_misses import is_helper, near_misses, stray_functions
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.numerics.precision import LOW_PRECISION_PARTS, dtype_names
from convspec.spec.text import listed_names

BUILT_IN = ("numpy", "cupy", "cupy:emulated", "torch", "onnxruntime", "jax")
_WITH_DEVICES = ("torch", "onnxruntime")
_COMPILER_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_MOST_STRAYS = 5
_NEEDS = {
    "torch": {"torch": "torch", "torchvision": "torch"},
    "onnxruntime": {"onnx": "onnx"},
    "jax": {"jax": "jax"},
}
"""Modules, and the extra that installs each."""
# These start no device and no thread when imported, so a fork after them is safe on Linux.
_FORKABLE = {
    "numpy": ("convspec.backends.numpy", "scipy.sparse"),
    "cupy:emulated": ("convspec.backends.cupy.emulated",),
    "torch": ("torch", "torchvision"),
    "onnxruntime": ("onnx",),
}
"""By the built-in backend that needs them. A user's backend may import any of them."""


@dataclass(frozen=True)
class Description:
    """What the checker needs to know about a backend, in a form that can leave the worker."""

    module: str
    """The module's name, or the file's absolute path."""
    imported_as: str
    digest: str
    uses_multiprocessing: bool
    left_out: tuple[str, ...]
    arrays: str
    device: str
    has_layouts: bool
    has_stream: bool
    dtypes: tuple[str, ...]
    signatures: dict[str, inspect.Signature]
    supports: dict[str, str]
    low_precision: dict[str, frozenset[str]]
    requires_gradients: bool
    has_dtype_hook: bool
    is_emulated: bool
    versions: dict[str, str]
    forkable_imports: tuple[str, ...]
    """Slow imports of its own that the next worker may find done."""


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name.partition(":")[0] in _WITH_DEVICES


def forkable_imports_of(name: str) -> tuple[str, ...]:
    """Those that are known before the backend has been imported."""
    library = name.partition(":")[0]
    return _FORKABLE.get(library if library in _WITH_DEVICES else name, ())


def _forkable_imports_done(dtypes: Collection[str]) -> tuple[str, ...]:
    done = tuple(module for module in chain(*_FORKABLE.values()) if module in sys.modules)
    return (*done, "ml_dtypes") if "bfloat16" in dtypes else done


def is_file_name(name: str) -> bool:
    return name.lower().endswith(".py") or "/" in name


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name
        family, _, variant = name.partition(":")
        self._kernel_files = set[Path]()
        if is_built_in(name):
            for module, extra in _NEEDS.get(family, {}).items():
                require(module, extra)
            self.origin = "convspec.backends." + (
                family if family in _WITH_DEVICES else name.replace(":", ".")
            )
            self.module: Any = importlib.import_module(self.origin)
            if family == "onnxruntime" and variant:
                self.module.use_provider(variant)
        else:
            with identity.kernel_files_read() as self._kernel_files:
                self.origin, self.module = _import_users_backend(name)
        self.arrays_name = (
            name if family == "torch" and variant else self._setting("ARRAYS", str, "numpy").lower()
        )
        self.arrays = arrays_named(self.arrays_name)
        if name == "cupy":
            importlib.import_module(f"{self.origin}.cublas").require_cublas()

    def _setting(self, name: str, kind: Any, default: Any) -> Any:
        value = getattr(self.module, name, default)
        if not isinstance(value, kind):
            raise ConvspecError(f"{name} is {value!r}, but should look like {default!r}")
        return value

    def prepare(self, dtype: str) -> None:
        self.arrays.prepare(dtype)
        if hasattr(self.module, "ON_DTYPE"):
            self.module.ON_DTYPE(dtype)

    def describe(self, families: Mapping[str, str]) -> Description:
        """`families` gives the family of every operator."""
        if questions := near_misses(self.module, families):
            advice = (
                "Nothing is checked under another name. "
                "Start a name with _ if it is not meant for convspec."
            )
            raise ConvspecError(" ".join([*questions, advice]))
        wanted = {name + suffix for name in families for suffix in ("", "_backward")}
        dtypes = self._setting("DTYPES", list | tuple, ["float32"])
        if not dtypes or not all(isinstance(dtype, str) for dtype in dtypes):
            raise ConvspecError(
                f'DTYPES is {dtypes!r}, but should list names, as in ["float32", "float16"]'
            )
        supports = self._setting("SUPPORTS", Mapping, {})
        if not all(isinstance(text, str) for pair in supports.items() for text in pair):
            raise ConvspecError(
                'SUPPORTS should map each operator\'s name to a condition in quotes, as in "K == 3"'
            )
        return Description(
            module=self.origin,
            imported_as=getattr(self.module, "__name__", ""),
            digest=""
            if is_built_in(self.name)
            else identity.source_digest(self.module, self._kernel_files),
            left_out=tuple(self._left_out(wanted)),
            uses_multiprocessing=bool(
                {"multiprocessing", "concurrent"} & identity.packages_used(self.module)
            ),
            arrays=self.arrays_name,
            device=self.arrays.device_name,
            has_layouts=self.arrays.has_layouts,
            has_stream=self.arrays.stream is not None,
            dtypes=tuple(dtype_names(dtypes)),
            signatures={
                name: self._signature(name) for name in sorted(wanted) if self._defines(name)
            },
            low_precision=self._low_precision(),
            supports=dict(supports),
            requires_gradients=self._setting("GRADIENTS", bool, False),
            is_emulated=self._setting("EMULATED", bool, False),
            has_dtype_hook=hasattr(self.module, "ON_DTYPE"),
            forkable_imports=_forkable_imports_done(dtype_names(dtypes)),
            versions=identity.library_versions(self.module),
        )

    def _left_out(self, wanted: set[str]) -> Iterator[str]:
        if not is_built_in(self.name) and (strays := stray_functions(self.module, wanted)):
            more = " and more" * (len(strays) > _MOST_STRAYS)
            yield f"{', '.join(strays[:_MOST_STRAYS])}{more} (no operator is named so)"
        if "torch" in sys.modules:
            yield from (
                f"compiled code ({name} is set)"
                for name in _COMPILER_SWITCHES
                if os.environ.get(name) == "1"
            )

    def _low_precision(self) -> dict[str, frozenset[str]]:
        declared, example = (
            getattr(self.module, "LOW_PRECISION", {}),
            '{"OPERATOR": ["positions", "sums"]}',
        )
        mistake = ConvspecError(f"LOW_PRECISION is {declared!r}, but should look like {example}")
        if not isinstance(declared, Mapping):
            raise mistake
        parts = {}
        for key, value in declared.items():
            names = list(value) if isinstance(value, list | tuple | set) else [value]
            if not all(isinstance(name, str) for name in (key, *names)):
                raise mistake
            parts[key] = frozenset(name.lower() for name in listed_names(names))
            for name in sorted(parts[key] - set(LOW_PRECISION_PARTS)):
                raise ConvspecError(
                    f"LOW_PRECISION cannot hold {name!r}. {suggest(name, LOW_PRECISION_PARTS)}"
                )
        return parts

    def _defines(self, name: str) -> bool:
        """A module of that name is no operator, and nor is a library's built-in function that the
        file calls."""
        value = getattr(self.module, name, None)
        is_borrowed = inspect.ismodule(value) or (
            inspect.isbuiltin(value) and is_helper(self.module, name)
        )
        return hasattr(self.module, name) and not is_borrowed

    def _signature(self, name: str) -> inspect.Signature:
        try:
            parameters = inspect.signature(getattr(self.module, name)).parameters.values()
        except (TypeError, ValueError):
            raise ConvspecError(
                f"{name} has no signature to read; wrap it in a plain `def {name}(...)`"
            ) from None
        # Annotations and defaults may not survive pickling, and only their presence matters.
        return inspect.Signature(
            [
                p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None)
                for p in parameters
            ]
        )


def _import_users_backend(name: str) -> tuple[str, Any]:
    path, plugins = Path(name).expanduser(), entry_points(group="convspec.backends")
    try:
        if is_file_name(name):
            return str(path.resolve()), _import_file(path.resolve())
        if name in plugins.names:
            return plugins[name].value, plugins[name].load()
        return name, importlib.import_module(name)
    except ConvspecError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = suggest(name, [*BUILT_IN, *plugins.names])
            raise ConvspecError(
                f"not a .py file, a module or an installed backend. {advice}"
            ) from None
        raise ConvspecError(_import_failure(error)) from None


def _import_file(path: Path) -> Any:
    if not path.is_file():
        neighbours = sorted(other.name for other in path.parent.glob("*.py"))[:20]
        problem = "this is a folder, not a .py file" if path.is_dir() else "no such file"
        raise ConvspecError(
            f"{problem}. {suggest(path.name, neighbours)}" if neighbours else problem
        )
    # Its own name lets the processes that it spawns import it too. But torch.py must not shadow the
    # library.
    name = path.stem
    if "." in name or _is_taken(name, path):
        name = f"convspec_backend_{name}".replace(".", "_")
        sys.path.append(str(path.parent))
    else:
        sys.path.insert(0, str(path.parent))
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode misses an edit of the same length within the same second.
    exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _is_taken(name: str, path: Path) -> bool:
    """Whether the name belongs to an installed module. Those that are merely near by give way."""
    if name in sys.modules or name in sys.stdlib_module_names:
        return True
    found = importlib.util.find_spec(name)
    return bool(
        found
        and found.origin
        and Path(found.origin) != path
        and identity.is_installed(Path(found.origin))
    )


def _import_failure(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {error.msg}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"
    ]
    place = f"{frames[0].filename}:{frames[0].lineno}: " if frames else ""
    advice = ". Name a module in a package with dots, as in package.module" * (
        "relative import" in str(error)
    )
    return f"{place}importing it raised {type(error).__name__}: {error}{advice}"
