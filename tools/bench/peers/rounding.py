"""What each op does to its activations, in PyTorch, for the references. Each gives the values in fp32."""

from collections.abc import Callable

import torch
from torch import Tensor

Rounding = Callable[[Tensor], Tensor]
E4M3_MAX = 448.0


def unrounded(x: Tensor) -> Tensor:
    return x.float()


def rounded_to_mxfp4(x: Tensor, bump_from: float = 2) -> Tensor:
    """The OCP rule: a scale of 2^(floor(log2 amax) - 2), then to nearest even, saturating.

    Other rules double the scale once amax's significand reaches `bump_from`.
    """
    blocks = x.float().unflatten(-1, (-1, 32))
    half_significand, exponent = torch.frexp(blocks.abs().amax(-1, keepdim=True))
    scale = torch.exp2(exponent - 3.0 + (2 * half_significand >= bump_from))
    y = (blocks / scale).clamp(-6, 6)
    step = torch.where(y.abs() < 2, 0.5, torch.where(y.abs() < 4, 1.0, 2.0))
    return ((y / step).round() * step * scale).flatten(-2)


def rounded_by_even(x: Tensor) -> Tensor:
    """To MXFP4, under fp4jit's default rule."""
    return rounded_to_mxfp4(x, bump_from=1.75)


def rounded_by_rceil(x: Tensor) -> Tensor:
    """To MXFP4, under the least scale that clips nothing."""
    return rounded_to_mxfp4(x, bump_from=1.5 + torch.finfo(torch.float32).eps)


def fp8_codes(x: Tensor, amax: Tensor) -> tuple[Tensor, Tensor]:
    """E4M3 values and their fp32 scales."""
    # On a GPU, dividing by a number multiplies by its reciprocal, which would turn ties the other way.
    scale = (amax.float() / torch.full_like(amax, E4M3_MAX, dtype=torch.float32)).clamp(min=1 / (E4M3_MAX * 512))
    return (x.float() * scale.reciprocal()).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn), scale


def fp8_per_token(x: Tensor) -> Tensor:
    codes, scales = fp8_codes(x, x.abs().amax(-1, keepdim=True))
    return codes.float() * scales


def fp8_per_tensor(x: Tensor) -> Tensor:
    codes, scale = fp8_codes(x, x.abs().amax())
    return codes.float() * scale


def rounded_to_mxfp8(x: Tensor, clipping: bool) -> Tensor:
    """Under the rule `floor`, which is `clipping`, or else under `rceil`."""
    blocks = x.float().unflatten(-1, (-1, 32))
    half_significand, exponent = torch.frexp(blocks.abs().amax(-1, keepdim=True))
    scale = torch.exp2(exponent - 9.0 + (2 * half_significand > (2 if clipping else 1.75)))
    return ((blocks / scale).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float() * scale).flatten(-2)


def rounding_of(op: str) -> Rounding:
    """Under `nvfp4` the benchmarks draw activations that are quantised already."""
    roundings: dict[str, Rounding] = {
        "mxfp4": rounded_to_mxfp4,  # as the peers' kernel rounds
        "mxfp4-fast": rounded_by_even,
        "mxfp4-w4a8": fp8_per_token,
    }
    return roundings.get(op, unrounded)


def our_rounding_of(op: str) -> Rounding:
    """That of fp4jit's calls, under their default rules."""
    return rounded_by_even if op == "mxfp4" else rounding_of(op)
