#!/usr/bin/env python3
"""A random checkpoint with a real model's sizes, through fp4jit.transformers: the memory and time to load it, to warm
it up on an empty cache, to save and reload it, and to run it in a CUDA graph beside the same weights in bf16.

It needs twice the checkpoint's size in the temporary folder, and a GPU that holds the bf16 model.
"""

import argparse
import copy
import gc
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from graph_time import replay_ms
from random_checkpoint import MODELS, config_of, write_checkpoint

import fp4jit
import fp4jit.torch
import fp4jit.transformers

Model = Any
PROMPT_LENGTHS = (1, 2, 7, 19, 50, 131, 300, 777, 1500, 3000)


def used_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def tokens_for(model: Model, batch: int, length: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(batch)
    return torch.randint(model.config.vocab_size, (batch, length), generator=generator).to(model.device)


def load_and_warm_up(folder: Path, size: int, cache: Path) -> Model:
    fp4jit.configure(cache_dir=cache)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, start = used_bytes() - torch.cuda.memory_reserved(), time.perf_counter()
    model = fp4jit.transformers.from_pretrained(folder, max_tokens=0)
    torch.cuda.synchronize()
    loaded = time.perf_counter()
    fp4jit.torch.warm_up(model)
    warm, kernels = time.perf_counter(), set(cache.rglob("*.bin"))
    peak = used_bytes() - torch.cuda.memory_reserved() - before + torch.cuda.max_memory_reserved()
    print(f"loaded {size / 1e9:.2f} GB in {loaded - start:.1f} s; GPU memory peaked at {peak / size:.3f} times that")
    print(f"warm-up: {warm - loaded:.1f} s on {os.cpu_count()} cores, for {len(kernels)} kernels")
    for batch, length in [(1, length) for length in PROMPT_LENGTHS] + [(16, 1024)]:
        model(tokens_for(model, batch, length), logits_to_keep=1)
    print(f"compiled by prompts of 1 to 16384 tokens: {len(set(cache.rglob('*.bin')) - kernels)}", flush=True)
    return model


def check_reloading(model: Model, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size="2GB")
    again = fp4jit.transformers.from_pretrained(folder, max_tokens=0)
    ours, theirs, tokens = model.state_dict(), again.state_dict(), tokens_for(model, 2, 16)
    same = ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
    if not same or not torch.equal(model(tokens).logits, again(tokens).logits):
        raise SystemExit("the saved model came back with other bits")
    print("saved and reloaded: the same tensors and logits, bit for bit", flush=True)


def in_bf16(model: Model) -> Model:
    config = copy.deepcopy(model.config)
    del config.quantization_config
    with torch.device("meta"):
        wide = transformers.AutoModelForCausalLM.from_config(config)
    state = model.state_dict()
    for name, layer in model.named_modules():
        if isinstance(layer, fp4jit.torch.Linear):
            state[f"{name}.weight"] = layer.weight.clone()
        elif isinstance(layer, fp4jit.torch.MoE):
            experts = layer.experts
            for part, weight, bias in (
                ("gate_up", experts.w13, experts.w13_bias),
                ("down", experts.w2, experts.w2_bias),
            ):
                state[f"{name}.{part}_proj"] = fp4jit.dequantize(weight, dtype=torch.bfloat16).mT.contiguous()
                state[f"{name}.{part}_proj_bias"] = bias.bfloat16()
    wide.load_state_dict({key: state[key] for key in wide.state_dict()}, assign=True)
    wide.model.rotary_emb = model.model.rotary_emb
    return wide.eval()


def masks_for(model: Model, batch: int, queries: int, keys: Callable[[int], int]) -> object:
    """Made beforehand, since transformers would ask the GPU about its own during the capture."""
    masks = {}
    for index, kind in enumerate(getattr(model.config, "layer_types", None) or ["full_attention"]):
        back = torch.arange(keys(index) - queries, keys(index))[:, None] - torch.arange(keys(index))
        window = model.config.sliding_window if kind == "sliding_attention" else keys(index)
        mask = torch.where((back >= 0) & (back < window), 0.0, -torch.inf).to(model.device, model.dtype)
        masks[kind] = mask.expand(batch, 1, -1, -1)
    return masks if len(masks) > 1 else masks["full_attention"]


class FullCache:
    """Every step writes the last place. transformers' sliding caches copy from the host, which no capture allows."""

    def __init__(self, model: Model, batch: int, context: int) -> None:
        config = model.config
        kinds = getattr(config, "layer_types", None) or [""] * config.num_hidden_layers
        self.lengths = [min(context, config.sliding_window) if "sliding" in kind else context for kind in kinds]
        shapes = ((2, batch, config.num_key_value_heads, length, config.head_dim) for length in self.lengths)
        self.layers = [torch.randn(shape, device=model.device, dtype=model.dtype) for shape in shapes]

    def update(self, keys: torch.Tensor, values: torch.Tensor, index: int, *rest: object) -> tuple[torch.Tensor, ...]:
        layer = self.layers[index]
        layer[0, :, :, -1:], layer[1, :, :, -1:] = keys, values
        return tuple(layer)


def decode_step(model: Model, batch: int, context: int) -> Callable[[], torch.Tensor]:
    cache, tokens = FullCache(model, batch, context), tokens_for(model, batch, 1)
    masks = masks_for(model, batch, 1, cache.lengths.__getitem__)
    inputs = {"position_ids": torch.full_like(tokens, context - 1), "attention_mask": masks, "past_key_values": cache}
    return lambda: model(tokens, **inputs).logits


def prefill(model: Model, length: int) -> Callable[[], torch.Tensor]:
    tokens, masks = tokens_for(model, 1, length), masks_for(model, 1, length, lambda _: length)
    return lambda: model(tokens, attention_mask=masks, use_cache=False, logits_to_keep=1).logits


def compare(
    ours: Model, wide: Model, what: str, work: Callable[[Model], Callable[[], torch.Tensor]], few: bool
) -> None:
    """bf16 takes the faster of transformers' ways to run experts; one copies an expert for each slot, so needs few."""
    has_experts = any(isinstance(layer, fp4jit.torch.MoE) for layer in ours.modules())
    times = {}
    for way in ["grouped_mm", *(["batched_mm"] if few else [])] if has_experts else ["dense"]:
        if has_experts:
            wide.set_experts_implementation(way)
        times[way] = replay_ms(work(wide))
    way, our_ms = min(times, key=times.__getitem__), replay_ms(work(ours))
    torch.manual_seed(0)
    got = work(ours)().float()
    torch.manual_seed(0)
    want = work(wide)().float()
    print(
        f"{what}: {our_ms:.2f} ms, and {times[way]:.2f} ms in bf16 ({way}): {times[way] / our_ms:.2f}x; "
        f"the logits differ by {(got - want).norm() / want.norm():.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="gpt-oss-20b")
    parser.add_argument("--batch", type=int, nargs="*", default=[1, 16, 64])
    parser.add_argument("--context", type=int, nargs="*", default=[128, 1024], help="tokens in each sequence's cache")
    parser.add_argument("--prefill", type=int, nargs="*", default=[512, 2048], help="tokens in one prompt")
    parser.add_argument("--no-saving", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    transformers.logging.disable_progress_bar()
    print(f"{options.model} on {torch.cuda.get_device_name()}, transformers {transformers.__version__}")

    with tempfile.TemporaryDirectory() as temporary:
        size = write_checkpoint(Path(temporary, "exported"), config_of(options.model), "cuda")
        model = load_and_warm_up(Path(temporary, "exported"), size, Path(temporary, "cache"))
        if not options.no_saving:
            check_reloading(model, Path(temporary, "saved"))
        gc.collect()
        wide = in_bf16(model)
        for context in options.context:
            for batch in options.batch:
                step = partial(decode_step, batch=batch, context=context)
                compare(model, wide, f"decode, batch {batch}, context {context}", step, few=batch <= 4)
        for length in options.prefill:
            compare(model, wide, f"prefill of {length}", partial(prefill, length=length), few=False)


if __name__ == "__main__":
    with torch.no_grad():
        main()
