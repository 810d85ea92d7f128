"""aiter's Triton product after its Triton quantiser, as vLLM and SGLang call them by default."""

from collections.abc import Sequence

from aiter.ops.triton.gemm_afp4wfp4 import gemm_afp4wfp4
from aiter.ops.triton.quant import dynamic_mxfp4_quant
from torch import Tensor

from peers.case import Case, Variant
from peers.rounding import rounded_by_even


def untuned(case: Case) -> Variant:
    a, out = case.a[0], case.out[0]

    def launch(weights: Sequence[Tensor]) -> None:
        codes, scales = dynamic_mxfp4_quant(a)
        gemm_afp4wfp4(codes, weights[0], scales, weights[1], out.dtype, out)

    column_major = case.b.scales[0].T.contiguous().T
    return Variant("after dynamic_mxfp4_quant", [case.b.codes[0], column_major], launch, rounding=rounded_by_even)
