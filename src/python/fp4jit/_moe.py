"""The mixture-of-experts layer: running, explaining and tuning it. docs/moe.md gives its meaning."""

from . import _core
from ._frameworks import Array
from ._products import Explanation, Tuned
from ._settings import Path, absolute
from ._tensors import Experts


def moe(
    x: Array,
    experts: Experts,
    topk_ids: Array,
    topk_weights: Array,
    *,
    op: str | None = None,
    rule: str | None = None,
    expert_map: Array = None,
    weight_on_input: bool = False,
    accumulate: str | None = None,
    out: Array = None,
    workspace: Array = None,
) -> Array:
    """For each token of x [..., H], the weighted sum of its experts' outputs, on the current stream.

    `topk_ids` and `topk_weights` are [..., k], or [tokens, k]. An id that names no expert adds nothing. `expert_map`
    holds, for each id, the index of its expert here or -1. The op defaults to the weights' format, under which x and
    the intermediate are quantised. `rule` and `accumulate` are as in `gemm`. The result has the shape and dtype of x.
    """
    return _core.moe(
        x, experts, (op, rule, accumulate), topk_ids, topk_weights, weight_on_input, expert_map, out, workspace
    )


def warm_up_moe(
    x: Array,
    experts: Experts,
    topk: int,
    *,
    op: str | None = None,
    rule: str | None = None,
    accumulate: str | None = None,
) -> None:
    """Makes `moe` warm for `topk` experts per token and every number of tokens up to that of `x`."""
    _core.warm_up_moe(x, experts, (op, rule, accumulate), topk)


def explain_moe(
    x: Array,
    experts: Experts,
    topk: int,
    *,
    op: str | None = None,
    rule: str | None = None,
    accumulate: str | None = None,
) -> Explanation:
    """Which variants of its two products `moe` would run, and why. Compiles nothing."""
    return Explanation(*_core.explain_moe(x, experts, (op, rule, accumulate), topk))


def moe_workspace_bytes(
    x: Array,
    experts: Experts,
    topk: int,
    *,
    op: str | None = None,
    rule: str | None = None,
    accumulate: str | None = None,
) -> int:
    """What the `workspace` of `moe` must hold, if a call brings one, for any number of tokens up to that of `x`."""
    return _core.moe_workspace_bytes(x, experts, (op, rule, accumulate), topk)


def tune_moe(
    x: Array,
    experts: Experts,
    topk: int,
    *,
    op: str | None = None,
    rule: str | None = None,
    accumulate: str | None = None,
    db: Path | None = None,
    seconds: float = 15.0,
) -> Tuned:
    """As `tune`, for the layer's two products on random routing. They share `seconds`; `us` is the whole layer's."""
    return Tuned(*_core.tune_moe(x, experts, (op, rule, accumulate), topk, absolute(db or ""), seconds))
