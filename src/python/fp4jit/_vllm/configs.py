"""vLLM's quantisation configs, changed to offer each layer to fp4jit before they select a kernel of their own."""

import json
import os
from typing import Any

from torch import nn
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import (
    QuantizationConfig,
    get_quantization_config,
    modelopt,
    register_quantization_config,
)
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.compressed_tensors import utils as compressed_tensors_utils
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4Config, Mxfp4Config
from vllm.model_executor.layers.quantization.quark import quark
from vllm.model_executor.layers.quantization.quark import utils as quark_utils
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from .._layer import check_accumulate
from .._preferences import Preferences
from . import ACCUMULATE_VARIABLE, FP8_VARIABLE, loading, log
from .dense import Fp4jitLinearMethod
from .experts import experts_method
from .obstacles import obstacle
from .parameters import COMPRESSED_TENSORS, MODELOPT, QUARK
from .schemes import Checkpoint


def _preferences() -> Preferences:
    accumulate, fp8 = os.environ.get(ACCUMULATE_VARIABLE) or "fast", os.environ.get(FP8_VARIABLE, "")
    check_accumulate(ACCUMULATE_VARIABLE, accumulate)
    if fp8 not in ("", "0", "1"):
        raise ValueError(f"{FP8_VARIABLE} is {fp8!r}; expected 1 or 0")
    return Preferences(accumulate, fp8 == "1")


class _Offering(QuantizationConfig):
    """Pickled for vLLM's workers, so it holds plain data."""

    tensor_names = MODELOPT
    fp4jit_checkpoint = Checkpoint("{}")
    fp4jit_preferences = Preferences("fast", fp8_activations=False)
    fp4jit_causes: tuple[str, ...] = ()
    fp4jit_has_stand_in = False

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_Offering":
        # vLLM adds these before, and changes others here.
        added = ("_online_quantization_args", "total_num_heads", "total_num_kv_heads")
        text = json.dumps({"quantization_config": {key: config[key] for key in config if key not in added}})
        stand_in = cls.stand_in_for(config)
        made: _Offering = super().from_config(stand_in or config)
        made.fp4jit_checkpoint, made.fp4jit_preferences = Checkpoint(text), _preferences()
        made.fp4jit_has_stand_in = stand_in is not None
        return made

    @classmethod
    def stand_in_for(cls, config: dict[str, Any]) -> dict[str, Any] | None:
        """What vLLM reads in place of a config that it would refuse. Then it can take no quantised layer."""
        return None

    def maybe_update_config(self, model_name: str, hf_config: Any = None, revision: str | None = None) -> None:  # noqa: ANN401
        super().maybe_update_config(model_name, hf_config=hf_config, revision=revision)
        if hf_config is not None:
            self.fp4jit_checkpoint = self.fp4jit_checkpoint.of_model(hf_config.to_dict())

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:  # noqa: ANN401
        super().apply_vllm_mapper(hf_to_vllm_mapper)
        self.fp4jit_checkpoint = self.fp4jit_checkpoint.renamed(hf_to_vllm_mapper)

    def excludes(self, layer: nn.Module, prefix: str) -> bool:
        """Models add to the checkpoint's list of 16-bit layers, under names that only vLLM knows."""
        return False

    def get_quant_method(self, layer: nn.Module, prefix: str) -> QuantizeMethodBase | None:
        if not isinstance(layer, LinearBase | RoutedExperts | ParallelLMHead) or self.excludes(layer, prefix):
            return super().get_quant_method(layer, prefix)
        # A worker on another host may get this config without having run `register`.
        loading.hook()
        scheme = self.fp4jit_checkpoint.scheme(layer, prefix, self.packed_modules_mapping)
        cause = scheme.other
        if scheme.op is not None:
            cause = obstacle(layer, scheme.op, self, get_current_vllm_config())
            if cause is None:
                if isinstance(layer, RoutedExperts):
                    return experts_method(layer, prefix, scheme, self.tensor_names)
                return Fp4jitLinearMethod(prefix, scheme, self.tensor_names)
        if cause is not None and self.fp4jit_has_stand_in:
            raise ValueError(f"fp4jit cannot take {prefix}, for {cause}, and vLLM lacks the checkpoint's algorithm")
        layer.fp4jit_left_for = cause
        # vLLM may have no kernel for it either, and then loading ends before the report.
        if cause is not None and cause not in self.fp4jit_causes:
            self.fp4jit_causes += (cause,)
            log.info("fp4jit leaves %s and its like to vLLM, for %s", prefix, cause)
        return super().get_quant_method(layer, prefix)


class _OfferingModelOpt(_Offering):
    def excludes(self, layer: nn.Module, prefix: str) -> bool:
        # Early exporters left vision towers in 16 bits without listing them.
        unlisted = ("vision_tower", "vision_model", "vit_large_projector")
        return self.is_layer_excluded(prefix) or any(part in prefix for part in unlisted)


class Fp4jitModelOptConfig(_OfferingModelOpt, modelopt.ModelOptNvFp4Config):
    @classmethod
    def stand_in_for(cls, config: dict[str, Any]) -> dict[str, Any] | None:
        if str(config.get("quant_algo")).upper() != "W4A8_MXFP4_FP8":
            return None
        return config | {"quant_algo": "W4A16_NVFP4", "group_size": 16}


class Fp4jitModelOptMixedConfig(_OfferingModelOpt, modelopt.ModelOptMixedPrecisionConfig):
    pass


class Fp4jitQuarkConfig(_Offering, quark.QuarkConfig):
    tensor_names = QUARK

    def excludes(self, layer: nn.Module, prefix: str) -> bool:
        listed, fused = self.quant_config.get("exclude") or [], self.packed_modules_mapping
        has_children = isinstance(layer, RoutedExperts)
        return bool(quark_utils.should_ignore_layer(prefix, listed, fused, check_children=has_children))


class Fp4jitCompressedTensorsConfig(_Offering, compressed_tensors.CompressedTensorsConfig):
    tensor_names = COMPRESSED_TENSORS

    def excludes(self, layer: nn.Module, prefix: str) -> bool:
        name = f"{prefix}.0.{layer.ckpt_down_proj_name}" if isinstance(layer, RoutedExperts) else prefix
        return bool(compressed_tensors_utils.should_ignore_layer(name, self.ignore, self.packed_modules_mapping))


class Fp4jitMxfp4Config(_Offering, Mxfp4Config):
    pass


class Fp4jitGptOssConfig(_Offering, GptOssMxfp4Config):
    pass


class Fp4jitFp8Config(_Offering, Fp8Config):
    """Some FP8 checkpoints have MXFP4 experts, as DeepSeek-V4's do."""


# The class depends on the platform.
_DeepseekV4Config: Any = get_quantization_config("deepseek_v4_fp8")


class Fp4jitDeepseekV4Config(_Offering, _DeepseekV4Config):
    pass


def register() -> None:
    for name, config in {
        "modelopt_fp4": Fp4jitModelOptConfig,
        "modelopt_mixed": Fp4jitModelOptMixedConfig,
        "quark": Fp4jitQuarkConfig,
        "compressed-tensors": Fp4jitCompressedTensorsConfig,
        "mxfp4": Fp4jitMxfp4Config,
        "gpt_oss_mxfp4": Fp4jitGptOssConfig,
        "fp8": Fp4jitFp8Config,
        "deepseek_v4_fp8": Fp4jitDeepseekV4Config,
    }.items():
        register_quantization_config(name)(config)
