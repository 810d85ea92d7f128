"""Warming up and tuning whole models: each distinct problem of their layers, once."""

import functools
import os
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
from torch import nn

from . import _core, _moe, _products
from ._linear import Linear
from ._moe_module import MoE
from ._products import Tuned
from ._settings import Path

DEFAULT_MAX_TOKENS = 8192
_MOST_TOKENS = 1 << 20
_HALF_TYPES = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class _Problem:
    """Equal for layers that call the same kernels."""

    layer: Linear | MoE = field(compare=False)
    device: torch.device
    dtype: torch.dtype
    width: int
    rest: tuple[object, ...]

    def _choices(self) -> dict[str, Any]:
        return {"op": self.layer.op, "rule": self.layer.rule, "accumulate": self.layer.accumulate}

    def warm_up(self, x: torch.Tensor) -> None:
        layer = self.layer
        if isinstance(layer, Linear):
            _products.warm_up(x, layer.fp4_weight, **self._choices())
        else:
            _moe.warm_up_moe(x, layer.experts, layer.topk or 0, **self._choices())

    def tune(self, tokens: int, db: Path | None, seconds: float) -> Tuned:
        layer, x = self.layer, torch.empty(tokens, self.width, device=self.device, dtype=self.dtype)
        if isinstance(layer, Linear):
            return _products.tune(x, layer.fp4_weight, **self._choices(), db=db, seconds=seconds)
        return _moe.tune_moe(x, layer.experts, layer.topk or 0, **self._choices(), db=db, seconds=seconds)


def _problem_of(name: str, layer: Linear | MoE, dtype: torch.dtype) -> _Problem:
    weights = [layer.fp4_weight] if isinstance(layer, Linear) else [layer.experts.w13, layer.experts.w2]
    if weights[0].codes.is_meta:
        raise ValueError(f"{name or 'model'} is on the meta device; expected its weights to be loaded")
    rest: list[object] = [layer.op, layer.rule, layer.accumulate == "fast"]
    rest += [(each.shape, each.layout, each.scale_layout) for each in weights]
    if isinstance(layer, MoE):
        if layer.topk is None:
            raise ValueError(f"{name or 'model'} has no topk; set that attribute to the experts for each token")
        rest += [layer.topk, layer.activation, layer.gate_layout]
    return _Problem(layer, weights[0].codes.device, dtype, weights[0].shape[-1], tuple(rest))


def _problems(model: nn.Module, dtype: torch.dtype | None) -> list[_Problem]:
    if dtype not in (None, *_HALF_TYPES):
        raise TypeError(f"dtype is {dtype}; expected bfloat16, float16 or None")
    usual = next((each.dtype for each in model.parameters() if each.dtype in _HALF_TYPES), torch.bfloat16)
    problems: dict[_Problem, None] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, Linear | MoE):
            own = dtype or layer._dtype or usual
            problems.setdefault(_problem_of(name, layer, own if own in _HALF_TYPES else torch.bfloat16))
    if not problems:
        raise ValueError("model has no layer of fp4jit's; load it with fp4jit.transformers, or call swap_linears")
    return list(problems)


def check_tokens(name: str, tokens: object) -> None:
    if not isinstance(tokens, Integral) or isinstance(tokens, bool) or not 1 <= int(tokens) <= _MOST_TOKENS:
        raise ValueError(f"{name} is {tokens!r}; expected a whole number from 1 to {_MOST_TOKENS}")


def warm_up(model: nn.Module, max_tokens: int = DEFAULT_MAX_TOKENS, *, dtype: torch.dtype | None = None) -> None:
    """Compiles, in parallel, all that the model's layers need for up to `max_tokens` tokens in a call.

    `dtype` is that of the activations, if it is not the model's own, as under autocast.
    """
    check_tokens("max_tokens", max_tokens)
    problems = _problems(model, dtype)
    widest = max(problem.width for problem in problems)

    # Nothing reads the input, so all the problems on a device share one.
    @functools.cache
    def room(device: torch.device) -> torch.Tensor:
        return torch.empty(max_tokens * widest, device=device, dtype=torch.bfloat16)

    def run(problem: _Problem, x: torch.Tensor, stream: torch.cuda.Stream | None) -> None:
        if stream is None:
            return problem.warm_up(x)
        # Scratch is made for the current stream, and each thread has its own.
        with torch.cuda.stream(stream):
            problem.warm_up(x)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        work = []
        for problem in problems:
            x = room(problem.device)[: max_tokens * problem.width].view(problem.dtype).view(max_tokens, -1)
            work.append(threads.submit(run, problem, x, torch.cuda.current_stream(x.device) if x.is_cuda else None))
    for each in work:
        each.result()


def warm_up_after_loading(model: nn.Module, max_tokens: int) -> None:
    """A model may be loaded only to be saved or moved, or where a bundle serves just some numbers of tokens."""
    layers = [layer for layer in model.modules() if isinstance(layer, Linear | MoE)]
    runnable = [layer for layer in layers if next(layer.buffers()).is_cuda or _core.simulates()]
    known = [layer for layer in runnable if isinstance(layer, Linear) or layer.topk is not None]
    if len(known) < len(runnable):
        warnings.warn("the experts are not warmed up, since the model does not say how many a token has", stacklevel=3)
    try:
        if known:
            warm_up(nn.ModuleList(known), max_tokens)
    except _core.Error as error:
        warnings.warn(f"the model is not warm for every number of tokens up to {max_tokens}: {error}", stacklevel=3)


def tune(
    model: nn.Module,
    db: Path | None = None,
    tokens: Iterable[int] = (1, 4, 16, 64, 256),
    seconds: float = 15.0,
    *,
    dtype: torch.dtype | None = None,
) -> list[Tuned]:
    """Tunes each distinct problem of the model's layers at each number of `tokens`, for `seconds` apiece.

    Each winner is saved as it is found, as by `fp4jit.tune`, and later calls in this process use it.
    """
    counts = list(dict.fromkeys([tokens] if isinstance(tokens, int) else tokens))
    if not counts:
        raise ValueError("tokens is empty; expected the numbers of tokens in the calls that are to be fast")
    for count in counts:
        check_tokens("an entry of tokens", count)
    return [problem.tune(int(count), db, seconds) for problem in _problems(model, dtype) for count in counts]
