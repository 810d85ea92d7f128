import torch

from fp4jit import aiter as ours


def gemm_afp4wfp4(x, w, x_scales, w_scales, dtype=torch.bfloat16, y=None, config=None, skip_reduce=False):
    assert all(operand.dtype == torch.uint8 for operand in (x, w, x_scales, w_scales))  # Triton has no FP4 type
    assert w_scales.stride(0) == 1  # as engines store them
    return ours.gemm_afp4wfp4(x, w, x_scales, w_scales, dtype, y, config, skip_reduce)
