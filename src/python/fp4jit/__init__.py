"""Block-scaled FP4 matrix products, compiled and tuned at run time. docs/python.md is the manual."""

from ._core import Error
from ._core import version as __version__
from ._moe import explain_moe, moe, moe_workspace_bytes, tune_moe, warm_up_moe
from ._products import Explanation, Plan, Tuned, explain, gemm, grouped_gemm, prepare, tune, warm_up
from ._settings import configure
from ._tensors import Experts, Fp4Tensor, Fp8Tensor, dequantize, quantize, quantize_fp8, repack

__all__ = [
    "Error",
    "Experts",
    "Explanation",
    "Fp4Tensor",
    "Fp8Tensor",
    "Plan",
    "Tuned",
    "__version__",
    "configure",
    "dequantize",
    "explain",
    "explain_moe",
    "gemm",
    "grouped_gemm",
    "moe",
    "moe_workspace_bytes",
    "prepare",
    "quantize",
    "quantize_fp8",
    "repack",
    "tune",
    "tune_moe",
    "warm_up",
    "warm_up_moe",
]
