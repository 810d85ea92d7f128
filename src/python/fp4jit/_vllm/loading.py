"""The end of loading a model: the report, the key of vLLM's compile cache, and the warm-up."""

import functools
import hashlib
import re
import time
from collections import Counter, defaultdict

import torch
from torch import nn
from vllm import envs
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.model_loader import utils as loader
from vllm.platforms import current_platform

from .. import __version__, configure
from .._layer import Layer
from .._preferences import NOTHING_FOR_FP8
from .._warm_up import warm_up_after_loading
from . import FP8_VARIABLE, VARIABLE, log
from .dense import Fp4jitLinearMethod
from .parameters import Fp4Method

_UNQUANTISED = (UnquantizedLinearMethod, UnquantizedFusedMoEMethod, UnquantizedEmbeddingMethod)

_traced_facts = hashlib.sha256(__version__.encode())


@functools.cache
def hook() -> None:
    """vLLM has no hook for a whole model, but each of its loaders ends in this function."""
    finalize = loader.finalize_model_weights

    def finalize_and_warm_up(model: nn.Module, target_device: torch.device | None = None) -> None:
        Fp4jitLinearMethod.is_being_read = True
        try:
            finalize(model, target_device)
        finally:
            Fp4jitLinearMethod.is_being_read = False
        _finish(model)

    loader.finalize_model_weights = finalize_and_warm_up
    # The values in this table key vLLM's compile cache, and Ray hands its variables to workers.
    envs.environment_variables[VARIABLE] = lambda: _traced_facts.hexdigest()
    if current_platform.is_cpu():
        configure(simulator=True)


def _finish(model: nn.Module) -> None:
    taken = {
        name: layer for name, layer in model.named_modules() if isinstance(getattr(layer, "quant_method", 0), Fp4Method)
    }
    _report(model, taken)
    if not taken:
        return
    # vLLM runs a cached graph without checking its guards, so the key needs all that tracing reads from a layer.
    for name, layer in taken.items():
        _traced_facts.update(f"{name} {layer.fp4jit.get_extra_state().tolist()}".encode())
        _traced_facts.update(str([(key, held.shape) for key, held in layer.fp4jit.named_buffers()]).encode())
    max_tokens = max(layer.quant_method.max_tokens for layer in taken.values())
    start = time.monotonic()
    warm_up_after_loading(model, max_tokens)
    log.info("fp4jit warmed up for 1 to %d tokens in %.1f s", max_tokens, time.monotonic() - start)


def _report(model: nn.Module, taken: dict[str, nn.Module]) -> None:
    by_op, by_cause = defaultdict(list), defaultdict(list)
    notes: dict[str, None] = {}
    for layer in taken.values():
        by_op[_op_text(layer.fp4jit)].append(layer.quant_method.name)
        notes |= dict.fromkeys(layer.quant_config.fp4jit_checkpoint.notes)
    for name, layer in model.named_modules():
        if hasattr(layer, "fp4jit_left_for") and not isinstance(layer.quant_method, _UNQUANTISED):
            by_cause[layer.fp4jit_left_for or "not FP4 by the checkpoint's config"].append(name)
    for op, names in by_op.items():
        log.info("fp4jit took %s", _listing(names, f"as {op}"))
    for cause, names in by_cause.items():
        log.warning("fp4jit left %s", _listing(names, f"to vLLM, for {cause}"))
    for note in notes:
        log.info("fp4jit notes from the checkpoint's config: %s", note)
    asked = any(layer.quant_config.fp4jit_preferences.fp8_activations for layer in taken.values())
    if asked and not any(layer.quant_method.took_fp8 for layer in taken.values()):
        log.warning("fp4jit finds that %s %s", FP8_VARIABLE, NOTHING_FOR_FP8)
    if not taken:
        log.warning("fp4jit took no layer of %s", type(model).__name__)


def _op_text(layer: Layer) -> str:
    fast = ", accumulate fast" * (layer.accumulate == "fast")
    return layer.op if layer.rule is None else f"{layer.op} (rule {layer.rule}{fast})"


def _listing(names: list[str], fate: str) -> str:
    kinds = Counter(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name.removesuffix(".routed_experts")) for name in names)
    counted = ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
    return f"{len(names)} layer{'s' * (len(names) != 1)} {fate}: {counted}"
