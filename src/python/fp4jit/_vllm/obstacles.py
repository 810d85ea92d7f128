"""Why an FP4 layer must be left to vLLM."""

import torch
from torch import nn
from vllm import envs
from vllm.config import VllmConfig
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import QuantizationConfig

from .. import _core
from .._moe_module import MOST_EXPERTS, MOST_EXPERTS_PER_TOKEN
from .experts import activation_of, is_gpt_oss

# Other subclasses load or run their weights in ways of their own.
_PLAIN_EXPERTS = ("RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts")


def obstacle(layer: nn.Module, op: str, quant_config: QuantizationConfig, config: VllmConfig) -> str | None:
    offload = config.offload_config
    causes = {
        f"the dtype {config.model_config.dtype}": config.model_config.dtype not in (torch.bfloat16, torch.float16),
        "LoRA": config.lora_config is not None,
        "--quantization-config, which changes the formats": quant_config.online_quantization_config is not None,
        "weights offloaded to the CPU": offload.uva.cpu_offload_gb > 0 or offload.prefetch.offload_group_size > 0,
        "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
    }
    block = _core.block_size(_core.format_of(op))
    if isinstance(layer, RoutedExperts):
        causes |= _of_experts(layer, op, block)
    elif isinstance(layer, LinearBase):
        inputs = getattr(layer, "input_size_per_partition", layer.input_size)
        causes[f"{inputs} inputs on a rank, which is no multiple of {block}"] = inputs % block != 0
        causes["padded outputs"] = getattr(layer, "padding_size", 0) > 0
    else:
        causes["an output head"] = True
    return next((cause for cause, holds in causes.items() if holds), None)


def _of_experts(layer: RoutedExperts, op: str, block: int) -> dict[str, bool]:
    moe, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
    options = {"limit": moe.swiglu_limit, "alpha": moe.swiglu_alpha, "beta": moe.swiglu_beta}
    activation = moe.activation.value + "".join(f", {key} {value}" for key, value in options.items() if value)
    is_padded = moe.intermediate_size_per_partition % block != 0
    return {
        f"the class {type(layer).__name__}": type(layer).__name__ not in _PLAIN_EXPERTS,
        f"the activation {activation}": activation_of(moe) is None,
        "activations that the model quantises in its own way": moe.qat_activation_key is not None
        and not op.endswith("-w4a16"),
        "expert load balancing (EPLB)": parallel.enable_eplb,
        "tokens exchanged between ranks (data, context or sequence parallelism)": parallel.use_passthrough_all2all
        or max(parallel.dp_size, parallel.pcp_size, parallel.sp_size) > 1,
        "shared experts among the routed ones (VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS)": (
            layer.expert_map_manager.num_fused_shared_experts > 0
        ),
        f"over {MOST_EXPERTS} experts on a rank, or none": not 0 < moe.num_local_experts <= MOST_EXPERTS,
        f"over {MOST_EXPERTS_PER_TOKEN} experts for a token": moe.experts_per_token > MOST_EXPERTS_PER_TOKEN,
        f"the hidden size {moe.hidden_dim}, which is no multiple of {block}": moe.hidden_dim % block != 0,
        "gpt-oss in NVFP4": is_gpt_oss(layer) and _core.format_of(op) == "nvfp4",
        # vLLM would cut the weights at whole blocks, and the bias in equal parts.
        "a bias, on ranks that split a block": moe.has_bias and is_padded and not is_gpt_oss(layer),
    }
