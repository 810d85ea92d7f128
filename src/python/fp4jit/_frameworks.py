"""What DLPack leaves to each framework: new tensors, dtypes' names and, without its C table, streams.

No framework is imported here. One whose tensor has arrived is loaded already.
"""

import math
import struct
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

from ._graph_pools import is_for_graphs

Array: TypeAlias = Any
"""A PyTorch tensor, a NumPy or CuPy array, or anything else that supports DLPack."""

_BF16_INFINITY = 0x7F80
_FULL_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "uint8": "uint8"}
_SHORT_NAMES = {"bfloat16": "bf16", "uint16": "bf16", "float16": "fp16", "float32": "fp32"}


def _framework(x: Array, module: str, tensor_type: str) -> ModuleType | None:
    framework = sys.modules.get(module)
    return framework if framework is not None and isinstance(x, getattr(framework, tensor_type)) else None


def dtype_name(dtype: object, argument: str) -> str | None:
    """The library's name for a framework's dtype, or for its own name."""
    if dtype is None:
        return None
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in _SHORT_NAMES.values():
        raise TypeError(f"{argument} is {dtype}; expected bfloat16, float16 or float32")
    return name


def empty(like: Array, shape: Sequence[int], dtype: str) -> Array:
    name = _FULL_NAMES[dtype]
    if torch := _framework(like, "torch", "Tensor"):
        return like.new_empty(*shape, dtype=getattr(torch, name))  # PyTorch parses a list more slowly
    if numpy := _framework(like, "numpy", "ndarray"):
        if name == "bfloat16":
            return numpy.empty(shape, like.dtype if like.dtype.name == name else "uint16")
        return numpy.empty(shape, name)
    if cupy := _framework(like, "cupy", "ndarray"):
        with like.device:
            return cupy.empty(shape, "uint16" if name == "bfloat16" else name)
    raise TypeError(f"fp4jit cannot make a new {type(like).__name__}; pass out=, and row-major scales")


def graph_scratch(like: Array, size: int) -> Array | None:
    """PyTorch keeps what its own captures free for the graphs of their pool. CuPy would hand it to any array."""
    torch = _framework(like, "torch", "Tensor")
    if torch is None:
        return None
    scratch = empty(like, [size], "uint8")
    return scratch if not like.is_cuda or is_for_graphs(torch, scratch) else None


def exportable(x: Array) -> object:
    """The same memory, in a form that older or narrower DLPack exporters accept."""
    if torch := _framework(x, "torch", "Tensor"):
        narrow_float = x.element_size() == 1 and x.is_floating_point()
        # Tensor.__dlpack__ may add a dependency between streams, which would spoil a capture.
        return torch.utils.dlpack.to_dlpack(x.detach().view(torch.uint8) if narrow_float else x.detach())
    if _framework(x, "numpy", "ndarray"):
        # The types of ml_dtypes.
        bits = {"bfloat16": "uint16", "float8_e8m0fnu": "uint8", "float8_e4m3fn": "uint8"}.get(x.dtype.name)
        return x if bits is None else x.view(bits)
    if _framework(x, "cupy", "ndarray"):
        return x.__dlpack__(stream=-1)
    return x


def current_stream(x: Array, ordinal: int) -> int:
    """A framework with no current stream gets the default one, for which `__dlpack__` has made its tensors ready."""
    if torch := _framework(x, "torch", "Tensor"):
        # What PyTorch's own compiled code calls; torch.cuda.current_stream takes microseconds.
        stream: int = torch._C._cuda_getCurrentRawStream(ordinal)
        return stream
    if cupy := _framework(x, "cupy", "ndarray"):
        with x.device:
            return int(cupy.cuda.get_current_stream().ptr)
    return 0


def largest_finite_magnitude(x: Array) -> float:
    if 0 in x.shape:
        return 0.0
    if torch := _framework(x, "torch", "Tensor"):
        values = x.view(torch.bfloat16) if x.dtype == torch.uint16 else x.detach()
        return float(values.abs().nan_to_num_(nan=0.0, posinf=0.0).max())
    is_bits = str(x.dtype) == "uint16"
    magnitudes = x & 0x7FFF if is_bits else abs(x)
    magnitudes[~(magnitudes < (_BF16_INFINITY if is_bits else math.inf))] = 0
    largest = magnitudes.max()
    return float(struct.unpack("f", struct.pack("I", int(largest) << 16))[0] if is_bits else largest)
