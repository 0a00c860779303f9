"""The CuPy backend with an allocation for each array, whose ends compute-sanitizer can see."""

import cupy

import convspec.backends.cupy

cupy.cuda.set_allocator(None)
globals().update(
    {
        name: value
        for name, value in vars(convspec.backends.cupy).items()
        if not name.startswith("_")
    }
)
