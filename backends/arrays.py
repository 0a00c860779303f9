"""Moves arrays to and from each framework.

A framework is imported only when a backend asks for it.
"""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from convspec.backends import trouble
from convspec.backends.layouts import MARGIN, Placement
from convspec.backends.resident import watch_resident_memory
from convspec.backends.streams import CupyStream, Stream, TorchStream
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.numerics.precision import PRECISIONS, Array

_CALLS_PER_JAX_CACHE = 200


class Results(NamedTuple):
    """What a backend returned, still on its device."""

    outputs: list[Any] | None = None
    gradients: Any = None
    why_no_gradients: str = ""
    """Set if autodiff cannot see through the function."""


Forward = Callable[..., list[Any]]
"""Takes the inputs to differentiate, by name, and returns every output. The first is
differentiated."""


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        reason = (
            "is not installed"
            if error.name == module
            else f"cannot be imported ({str(error).strip()[:200]})"
        )
        raise ConvspecError(
            f"{module} {reason}; install convspec with its [{extra}] extra"
        ) from None


class NumpyArrays:
    """The base: the other frameworks override what differs."""

    has_layouts = True
    device_name = "cpu"
    stream: Stream | None = None
    """On CUDA, if the library lets others queue work on its stream."""

    def __init__(self) -> None:
        self.xp: Any = np
        self.array_type: Any = np.ndarray

    def prepare(self, dtype: str) -> None:
        """Called before each case."""

    def upload(self, values: Array) -> Any:
        # An unpickled array has a copy of its dtype, with which NumPy leaves some of its fast
        # paths.
        return self.xp.array(values.view(values.dtype.type))

    def view(self, memory: Any, shape: tuple[int, ...], place: Placement) -> Any:
        """Its storage begins after the margin, so that most tensors start at offset 0 of theirs."""
        strides = tuple(stride * memory.itemsize for stride in place.strides)
        storage = self._as_storage(memory[MARGIN:])
        return self.xp.lib.stride_tricks.as_strided(storage[place.offset :], shape, strides)

    def _as_storage(self, part: Any) -> Any:
        """The same memory, as an array that is no view of a larger one."""
        return np.frombuffer(part.view(np.uint8).data, part.dtype)

    def mark_changed(self, tensor: Any) -> None:
        """Its memory has been written to from outside."""

    def download(self, array: Any) -> Array:
        return np.asarray(array)

    def state(self, tensor: Any) -> object:
        """What a backend could change about a tensor, apart from its elements."""
        return tensor.shape, tensor.strides, tensor.dtype

    def poison(self, sizes: list[int], byte: int) -> None:
        """Leaves blocks of these sizes, in bytes, on the library's free list, filled with one
        byte."""
        blocks = [self.xp.empty(size, np.uint8) for size in sizes]
        for block in blocks:
            block.fill(byte)

    def wait(self, results: Any = None) -> None:
        """Returns once the whole device is idle."""

    def copy(self, source: Any, target: Any) -> Any:
        target[...] = source

    def clone(self, tensor: Any) -> Any:
        return tensor.copy()

    def rolled(self, tensor: Any, shift: int) -> Any:
        """With its elements moved on in row-major order."""
        return self.xp.roll(tensor, shift)

    def watch_memory(self) -> Callable[[], int | None]:
        """The result tells the most memory taken since now, if that can be known."""
        return watch_resident_memory() if self.device_name == "cpu" else lambda: None

    def differentiate(
        self, function: Forward, inputs: Mapping[str, Any], grad: Any, required: Collection[str]
    ) -> Results:
        return Results(why_no_gradients="it has no backward function")

    def infer(self, function: Forward) -> Results:
        """Calls it as a model in production does."""
        return Results(function())


class CupyArrays(NumpyArrays):
    def __init__(self) -> None:
        self.xp = require("cupy", "cuda13] or [cuda12")
        self.array_type = self.xp.ndarray
        try:
            self.device_name = f"cuda:{self.xp.cuda.runtime.getDevice()}"
            self.xp.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise ConvspecError(
                f"CuPy finds no usable GPU ({error}); it needs an NVIDIA card and driver"
            ) from None
        try:
            # Or every kernel would seem to fail, as CuPy compiles even its own.
            self.xp.cuda.nvrtc.getVersion()
        except Exception as error:
            raise ConvspecError(
                f"CuPy finds no CUDA compiler ({_first_line(error)}); "
                "install the CUDA Toolkit, or CuPy with its [ctk] extra"
            ) from None
        self.stream = CupyStream(self.xp)

    def _as_storage(self, part: Any) -> Any:
        memory = self.xp.cuda.UnownedMemory(part.data.ptr, part.nbytes, part, part.device.id)
        return self.xp.ndarray(part.shape, part.dtype, self.xp.cuda.MemoryPointer(memory, 0))

    def download(self, array: Any) -> Array:
        return np.asarray(array.get())

    def wait(self, results: Any = None) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def watch_memory(self) -> Callable[[], int | None]:
        pool = self.xp.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        return lambda: int(pool.total_bytes() - before)


class TorchArrays(NumpyArrays):
    def __init__(self, device: str) -> None:
        self.torch = require("torch", "torch")
        self.array_type = self.torch.Tensor
        try:
            self.device = self.torch.zeros(1, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ConvspecError(
                f"PyTorch cannot use the device {device!r}: {str(error).splitlines()[0]}"
            ) from None
        self.device_name = str(self.device)
        if self.device.type == "cuda":
            self.stream = TorchStream(self.torch, self.device)

    def clone(self, tensor: Any) -> Any:
        return tensor.detach().clone()

    def rolled(self, tensor: Any, shift: int) -> Any:
        return tensor.roll(shift)

    def upload(self, values: Array) -> Any:
        if values.dtype.name == "bfloat16":
            return self.upload(values.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.tensor(values, device=self.device)

    def view(self, memory: Any, shape: tuple[int, ...], place: Placement) -> Any:
        storage = memory.untyped_storage()[MARGIN * memory.element_size() :]
        return memory.new_empty(0).set_(storage, place.offset, shape, place.strides)

    def mark_changed(self, tensor: Any) -> None:
        # A right kernel may keep what it made of a tensor for as long as its version stays.
        self.torch.autograd.graph.increment_version(tensor)

    def download(self, array: Any) -> Array:
        if array.dtype == self.torch.bfloat16:
            return np.asarray(
                self.download(array.detach().view(self.torch.int16)).view(
                    PRECISIONS["bfloat16"].storage
                )
            )
        return np.asarray(array.numpy(force=True))

    def state(self, tensor: Any) -> object:
        return (
            tensor.shape,
            tensor.stride(),
            tensor.data_ptr(),
            tensor.requires_grad or tensor.grad is not None,
        )

    def poison(self, sizes: list[int], byte: int) -> None:
        if self.device.type == "cpu":
            # Its own blocks come from malloc, but a wrapper may go through NumPy.
            NumpyArrays().poison(sizes, byte)
        else:
            _ = [
                self.torch.full((size,), byte, dtype=self.torch.uint8, device=self.device)
                for size in sizes
            ]

    def wait(self, results: Any = None) -> None:
        if self.device.type != "cpu":
            self.torch.accelerator.synchronize(self.device)

    def watch_memory(self) -> Callable[[], int | None]:
        if self.device.type != "cuda":
            return super().watch_memory()
        self.torch.cuda.reset_peak_memory_stats(self.device)
        before = self.torch.cuda.memory_allocated(self.device)
        return lambda: int(self.torch.cuda.max_memory_allocated(self.device) - before)

    def differentiate(
        self, function: Forward, inputs: Mapping[str, Any], grad: Any, required: Collection[str]
    ) -> Results:
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
        try:
            with self.torch.enable_grad():
                outputs = function(**leaves)
        except Exception as error:
            if trouble.refuses_to_record(error):
                return Results(
                    why_no_gradients=f"it refuses tensors that require gradients "
                    f"({_first_line(error)})"
                )
            raise
        if not getattr(outputs[0], "requires_grad", False):
            return Results(outputs, why_no_gradients="its output is not connected to autograd")
        try:
            gradients = self.torch.autograd.grad(
                outputs[0], list(leaves.values()), grad, allow_unused=True
            )
        except RuntimeError as error:
            if trouble.lacks_a_formula(error):
                return Results(
                    outputs, why_no_gradients=f"it has no autograd formula ({_first_line(error)})"
                )
            raise
        # A wrapper that adds the bias to a forward-only kernel's result is still forward only.
        telling = [
            gradient for name, gradient in zip(leaves, gradients) if name in required
        ] or gradients
        if all(gradient is None for gradient in telling):
            return Results(outputs, why_no_gradients="its output is not connected to its inputs")
        filled = [
            self.torch.zeros_like(leaf) if g is None else g
            for leaf, g in zip(leaves.values(), gradients)
        ]
        return Results(outputs, dict(zip(leaves, filled)))

    def infer(self, function: Forward) -> Results:
        try:
            with self.torch.no_grad():
                return Results(function())
        except Exception as error:
            # A forward pass may itself be a gradient, as a transposed convolution is.
            if trouble.refuses_to_record(error):
                return Results()
            raise


class JaxArrays(NumpyArrays):
    has_layouts = False

    def __init__(self) -> None:
        self.jax = require("jax", "jax")
        self.xp, self.array_type = self.jax.numpy, self.jax.Array
        self.device_name = self.jax.default_backend()
        self._calls = 0
        self._always_64_bit = self.jax.config.jax_enable_x64

    def prepare(self, dtype: str) -> None:
        # Left on, 64-bit mode would turn a float32 kernel's default arrays, and so its results,
        # into float64.
        self.jax.config.update("jax_enable_x64", self._always_64_bit or dtype == "float64")
        self._calls += 1
        # Each new shape is compiled and kept, until the process runs out of memory mappings.
        if self._calls % _CALLS_PER_JAX_CACHE == 0:
            self.jax.clear_caches()

    def upload(self, values: Array) -> Any:
        # Unlike jax.numpy.array, this compiles nothing.
        return self.jax.device_put(values.copy())

    def download(self, array: Any) -> Array:
        # Outside 64-bit mode JAX has no int64.
        return np.asarray(array, np.int64 if array.dtype == np.int32 else None)

    def poison(self, sizes: list[int], byte: int) -> None:
        NumpyArrays().poison(sizes, byte)

    def wait(self, results: Any = None) -> None:
        self.jax.block_until_ready(results)

    def copy(self, source: Any, target: Any) -> Any:
        return source.copy()

    def differentiate(
        self, function: Forward, inputs: Mapping[str, Any], grad: Any, required: Collection[str]
    ) -> Results:
        def first_and_all(leaves: dict[str, Any]) -> tuple[Any, list[Any]]:
            outputs = function(**leaves)
            return outputs[0], outputs

        try:
            _, pull_back, outputs = self.jax.vjp(first_and_all, dict(inputs), has_aux=True)
            return Results(outputs, dict(pull_back(grad)[0]))
        except Exception as error:
            if trouble.refuses_to_record(error) or trouble.lacks_a_formula(error):
                return Results(
                    why_no_gradients=f"JAX cannot differentiate it ({_first_line(error)})"
                )
            raise


def _first_line(error: Exception) -> str:
    return trouble.summary(error).splitlines()[0][:160]


def arrays_named(name: str) -> NumpyArrays:
    kinds = {"numpy": NumpyArrays, "cupy": CupyArrays, "jax": JaxArrays}
    framework, _, device = name.partition(":")
    if framework == "torch":
        return TorchArrays(device or "cpu")
    if name not in kinds:
        raise ConvspecError(
            f"ARRAYS cannot be {name!r}. {suggest(name, [*kinds, 'torch', 'torch:cuda'])}"
        )
    return kinds[name]()
