"""Products: running, preparing, explaining and tuning them. Each function reads the problem off its operands."""

from dataclasses import dataclass

from . import _core
from ._frameworks import Array, dtype_name
from ._settings import Path, absolute
from ._tensors import Fp4Tensor, Fp8Tensor


@dataclass(frozen=True)
class Explanation:
    config: str
    origin: str
    """`exact`, `nearest`, `heuristic` or `forced`."""
    reason: str


@dataclass(frozen=True)
class Tuned:
    config: str
    us: float
    source: str
    """`measured` on a GPU, `estimated` on the simulator."""
    db: str
    """The file that holds the entry."""


def choices_of(
    op: str | None,
    out_dtype: object,
    rule: str | None,
    activation: str | None,
    gate_layout: str | None,
    accumulate: str | None,
) -> dict[str, str | int | None]:
    """The fields of a problem that its operands do not tell, by their names in C++."""
    # Every warm call pays for each entry, so the rare ones are left out where they can be.
    if out_dtype is None and activation is None and gate_layout is None:
        return {"op": op, "rule": rule} if accumulate is None else {"op": op, "rule": rule, "accumulate": accumulate}
    dtype = dtype_name(out_dtype, "out_dtype")
    return {
        "op": op,
        "out_dtype": dtype,
        "rule": rule,
        "activation": activation,
        "gate_layout": gate_layout,
        "accumulate": accumulate,
    }


def gemm(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
    out: Array = None,
    bias: Array = None,
    alpha: float | Array = 1.0,
    a_global_scale: float | Array = None,
    limit: float | None = None,
) -> Array:
    """alpha * a @ b.T + bias, on the current stream, for a [..., K] and b [N, K], or a [L, M, K] and b [L, N, K].

    The op defaults to b's format, under which a 16-bit `a` is quantised inside the call: by `rule` for `mxfp4`, and
    under `a_global_scale` for `nvfp4`. The ops `mxfp4-w4a16` and `nvfp4-w4a16` take it as it is. The op
    `mxfp4-w4a8` quantises it to FP8 by `rule`: `token` (the default), `rceil`, `floor`, or `static` under
    `a_global_scale`. It is the op for an FP8 `a`. Global scales are applied for you. The result has the dtype of `a`,
    or bf16 for an FP4 or FP8 `a`. `accumulate="fast"` lets `mxfp4` use FP8 tensor cores, under a looser error bound.

    `a_global_scale` may be an fp32 tensor of one value on the device, and `alpha` one of one value or N. An
    `activation` follows the bias; a gated one makes N/2 columns of b's gate and up rows.
    """
    choices = choices_of(op, out_dtype, rule, activation, gate_layout, accumulate)
    return _core.gemm(a, b, choices, out, bias, alpha, a_global_scale, limit, None)


def grouped_gemm(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    offsets: Array = None,
    counts: Array = None,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
    out: Array = None,
    bias: Array = None,
    alpha: float | Array = 1.0,
    a_global_scale: float | Array = None,
    limit: float | None = None,
) -> Array:
    """`gemm` with a matrix for each expert in b [E, N, K], and rows of `a` that an int32 tensor [E] shares among them.

    Under `offsets`, a is [M, K] and expert e's rows end at offsets[e]. Under `counts`, a is [E, M, K] and its first
    counts[e] rows count. Other rows of the result are not written. `bias` is [E, N]. `alpha` may also be [E, N], or one
    value for each expert: [E], or [E, 2] for gate and up rows.
    """
    if (offsets is None) == (counts is None):
        raise ValueError(f"offsets and counts are both {'None' if counts is None else 'given'}; expected one of them")
    choices = choices_of(op, out_dtype, rule, activation, gate_layout, accumulate)
    choices["grouping"], groups = ("offsets", offsets) if counts is None else ("masked", counts)
    return _core.gemm(a, b, choices, out, bias, alpha, a_global_scale, limit, groups)


class Plan:
    """One loaded kernel, from `prepare`. It runs any operands like those that it was prepared on, with no more rows."""

    __slots__ = ("_plan",)

    def __init__(self, plan: _core.Plan, /) -> None:
        self._plan = plan

    def __call__(
        self,
        a: Array | Fp4Tensor | Fp8Tensor,
        b: Fp4Tensor,
        *,
        out: Array = None,
        bias: Array = None,
        alpha: float | Array = 1.0,
        a_global_scale: float | Array = None,
        limit: float | None = None,
        workspace: Array = None,
    ) -> Array:
        return self._plan.run(a, b, out, bias, alpha, a_global_scale, limit, workspace)

    @property
    def workspace_bytes(self) -> int:
        """What a call's `workspace` must hold, if it brings one."""
        return self._plan.workspace_bytes()

    @property
    def explanation(self) -> Explanation:
        return Explanation(*self._plan.explanation())


def prepare(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
    config: str | None = None,
) -> Plan:
    """Compiles and loads the kernel for this product. `config` forces a variant."""
    return Plan(_core.prepare(a, b, choices_of(op, out_dtype, rule, activation, gate_layout, accumulate), config or ""))


def warm_up(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
) -> None:
    """Makes `gemm` warm for every number of rows up to that of `a`, compiling in parallel."""
    _core.warm_up(a, b, choices_of(op, out_dtype, rule, activation, gate_layout, accumulate))


def explain(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
) -> Explanation:
    """Which variant `gemm` would run, and why. Compiles nothing."""
    return Explanation(*_core.explain(a, b, choices_of(op, out_dtype, rule, activation, gate_layout, accumulate)))


def tune(
    a: Array | Fp4Tensor | Fp8Tensor,
    b: Fp4Tensor,
    *,
    op: str | None = None,
    out_dtype: object = None,
    rule: str | None = None,
    activation: str | None = None,
    gate_layout: str | None = None,
    accumulate: str | None = None,
    db: Path | None = None,
    seconds: float = 15.0,
) -> Tuned:
    """Finds this product's fastest variant, on private buffers, and saves it. Later calls in this process use it.

    `db` becomes the first database. Without it, the winner goes where tuning on a miss would save it.
    """
    return Tuned(
        *_core.tune(
            a, b, choices_of(op, out_dtype, rule, activation, gate_layout, accumulate), absolute(db or ""), seconds
        )
    )
