import os

import torch

from aiter import ActivationType, QuantType, dtypes
from fp4jit import aiter as ours


def fused_moe(
    hidden_states,
    w1,
    w2,
    topk_weight,
    topk_ids,
    expert_mask=None,
    activation=ActivationType.Silu,
    quant_type=QuantType.No,
    doweight_stage1=False,
    w1_scale=None,
    w2_scale=None,
    a1_scale=None,
    a2_scale=None,
    block_size_M=None,
    num_local_tokens=None,
    moe_sorting_dispatch_policy=0,
    dtype=None,
    hidden_pad=0,
    intermediate_pad=0,
    bias1=None,
    bias2=None,
    splitk=0,
    swiglu_limit=None,
    beta=None,
    linear_beta=None,
    gate_mode="separated",
):
    arguments = dict(locals())
    assert isinstance(activation, ActivationType) and isinstance(quant_type, QuantType)
    assert all(value.is_contiguous() for value in arguments.values() if isinstance(value, torch.Tensor))
    # aiter picks its kernels by these types and marks.
    assert all(w.dtype == dtypes.fp4x2 and w.is_shuffled for w in (w1, w2))
    assert w1_scale.dtype == w2_scale.dtype == dtypes.fp8_e8m0
    assert (topk_ids.dtype, topk_weight.dtype) == (torch.int32, torch.float32)
    assert all(bias is None or bias.dtype == torch.float32 for bias in (bias1, bias2))
    hidden, intermediate = w2.shape[1], 2 * w2.shape[2]
    assert hidden_states.shape[1] == hidden and hidden % 256 == intermediate % 256 == 0
    if gate_mode == "interleave" and len(topk_ids) >= int(os.environ.get("AITER_BF16_FP8_MOE_BOUND", "256")):
        arguments["quant_dtype_a"] = torch.float8_e4m3fn
    y = ours.fused_moe(**arguments)
    y[:, hidden - hidden_pad :] = torch.nan  # its kernels may skip the padding
    return y
