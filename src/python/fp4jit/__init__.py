"""Block-scaled FP4 matrix products, compiled and tuned at run time. docs/python.md is the manual."""

from ._core import Error
from ._core import version as __version__
from ._products import Explanation, Plan, Tuned, explain, gemm, prepare, tune, warm_up
from ._settings import configure
from ._tensors import Fp4Tensor, dequantize, quantize, repack

__all__ = [
    "Error",
    "Explanation",
    "Fp4Tensor",
    "Plan",
    "Tuned",
    "__version__",
    "configure",
    "dequantize",
    "explain",
    "gemm",
    "prepare",
    "quantize",
    "repack",
    "tune",
    "warm_up",
]
