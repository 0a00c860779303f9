"""Finds and imports a backend, and describes what it offers. This runs in the worker."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from convspec.backends.arrays import arrays_named, require
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.precision import precision_named

SETTINGS = ("ARRAYS", "DTYPES", "SUPPORTS", "GRADIENTS", "ON_DTYPE", "EMULATED")
BUILT_IN = ("numpy", "cupy", "cupy:emulated", "torch", "onnxruntime", "jax")
_WITH_DEVICES = ("torch", "onnxruntime")
_NEEDS = {
    "torch": {"torch": "torch", "torchvision": "torch"},
    "onnxruntime": {"onnx": "onnx"},
    "jax": {"jax": "jax"},
}
"""Modules, and the extra that installs each."""
# These start no device and no thread when imported, so a fork after them is safe on Linux.
_FORKABLE = ("torch", "torchvision", "convspec.backends.numpy", "convspec.backends.cupy.emulated")


@dataclass(frozen=True)
class Description:
    """What the checker needs to know about a backend, in a form that can leave the worker."""

    module: str
    """The module's name, or the file's absolute path."""
    arrays: str
    device: str
    has_layouts: bool
    dtypes: tuple[str, ...]
    signatures: dict[str, inspect.Signature]
    other_names: tuple[str, ...]
    """Its other functions and constants, among which a misspelt one may hide."""
    supports: dict[str, str]
    requires_gradients: bool
    has_dtype_hook: bool
    is_emulated: bool
    versions: dict[str, str]
    forkable_imports: tuple[str, ...]
    """Slow imports of its own that the next worker may find done."""


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name
        family, _, variant = name.partition(":")
        if name in BUILT_IN or family in _WITH_DEVICES:
            for module, extra in _NEEDS.get(family, {}).items():
                require(module, extra)
            self.origin = "convspec.backends." + (family if family in _WITH_DEVICES else name.replace(":", "."))
            self.module: Any = importlib.import_module(self.origin)
            if family == "onnxruntime" and variant:
                self.module.use_provider(variant)
        else:
            self.origin, self.module = _import_users_backend(name)
        self.arrays_name = name if family == "torch" and variant else self._setting("ARRAYS", str, "numpy").lower()
        self.arrays = arrays_named(self.arrays_name)

    def _setting(self, name: str, kind: Any, default: Any) -> Any:
        value = getattr(self.module, name, default)
        if not isinstance(value, kind):
            raise ConvspecError(f"{name} is {value!r}, but should look like {default!r}")
        return value

    def prepare(self, dtype: str) -> None:
        self.arrays.prepare(dtype)
        if hasattr(self.module, "ON_DTYPE"):
            self.module.ON_DTYPE(dtype)

    def describe(self, operators: Collection[str]) -> Description:
        wanted = {name + suffix for name in operators for suffix in ("", "_backward")}
        dtypes = self._setting("DTYPES", list | tuple, ["float32"])
        if not dtypes or not all(isinstance(dtype, str) for dtype in dtypes):
            raise ConvspecError(f'DTYPES is {dtypes!r}, but should list names, as in ["float32", "float16"]')
        supports = self._setting("SUPPORTS", Mapping, {})
        if not all(isinstance(text, str) for pair in supports.items() for text in pair):
            raise ConvspecError('SUPPORTS should map each operator\'s name to a condition in quotes, as in "K == 3"')
        names = [name for name, value in vars(self.module).items() if inspect.isfunction(value) or name.isupper()]
        return Description(
            module=self.origin,
            arrays=self.arrays_name,
            device=self.arrays.device_name,
            has_layouts=self.arrays.has_layouts,
            dtypes=tuple(dict.fromkeys(precision_named(dtype).name for dtype in dtypes)),
            signatures={name: self._signature(name) for name in sorted(wanted) if hasattr(self.module, name)},
            other_names=tuple(name for name in names if name not in wanted and not name.startswith("_")),
            supports=dict(supports),
            requires_gradients=self._setting("GRADIENTS", bool, False),
            is_emulated=self._setting("EMULATED", bool, False),
            has_dtype_hook=hasattr(self.module, "ON_DTYPE"),
            forkable_imports=tuple(name for name in _FORKABLE if name in sys.modules),
            versions={
                name: str(getattr(sys.modules[name], "__version__", ""))
                for name in ("numpy", "torch", "torchvision", "cupy", "jax", "onnxruntime")
                if name in sys.modules
            },
        )

    def _signature(self, name: str) -> inspect.Signature:
        try:
            parameters = inspect.signature(getattr(self.module, name)).parameters.values()
        except (TypeError, ValueError):
            raise ConvspecError(f"{name} has no signature to read; wrap it in a plain `def {name}(...)`") from None
        # Annotations and defaults may not survive pickling, and only their presence matters.
        return inspect.Signature(
            [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None) for p in parameters]
        )


def _import_users_backend(name: str) -> tuple[str, Any]:
    path, plugins = Path(name).expanduser(), entry_points(group="convspec.backends")
    try:
        if path.suffix.lower() == ".py" or "/" in name:
            return str(path.resolve()), _import_file(path.resolve())
        if name in plugins.names:
            return plugins[name].value, plugins[name].load()
        return name, importlib.import_module(name)
    except ConvspecError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = suggest(name, [*BUILT_IN, *plugins.names])
            raise ConvspecError(f"not a .py file, a module or an installed backend. {advice}") from None
        raise ConvspecError(_import_failure(error)) from None


def _import_file(path: Path) -> Any:
    if not path.is_file():
        neighbours = sorted(other.name for other in path.parent.glob("*.py"))[:20]
        problem = "this is a folder, not a .py file" if path.is_dir() else "no such file"
        raise ConvspecError(f"{problem}. {suggest(path.name, neighbours)}" if neighbours else problem)
    sys.path.insert(0, str(path.parent))
    # Under its own name the file could shadow a library, as torch.py would.
    name = f"convspec_backend_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode misses an edit of the same length within the same second.
    exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _import_failure(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    place = f"{frames[0].filename}:{frames[0].lineno}: " if frames else ""
    return f"{place}importing it raised {type(error).__name__}: {error}"
