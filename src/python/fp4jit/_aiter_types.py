"""The dtypes in which aiter hands over MXFP4, and checks of its arguments."""

import torch

# As in aiter, a PyTorch that lacks these types gets bytes.
FP4: torch.dtype = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
E8M0: torch.dtype = getattr(torch, "float8_e8m0fnu", torch.uint8)


def as_bytes(x: torch.Tensor, name: str, dtype: torch.dtype) -> torch.Tensor:
    if x.dtype not in (torch.uint8, dtype):
        raise TypeError(f"{name} has dtype {x.dtype}; expected torch.uint8 or {dtype}")
    return x.view(torch.uint8)


def refuse_given(why: str, default: object = None, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and (default is None or value != default):
            raise ValueError(f"{name} is given; expected {default}, since {why}")


def require_matrices(**tensors: torch.Tensor) -> None:
    for name, x in tensors.items():
        if x.ndim != 2:
            raise ValueError(f"{name} has shape {list(x.shape)}; expected two axes")


def check_output(out: torch.Tensor, name: str, shape: tuple[int, ...], device: torch.device) -> None:
    if out.shape != shape:
        raise ValueError(f"{name} has shape {list(out.shape)}; expected {list(shape)}")
    if out.device != device:
        raise ValueError(f"{name} is on {out.device}; expected {device}")
