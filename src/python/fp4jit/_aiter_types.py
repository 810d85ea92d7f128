"""The dtypes in which aiter hands over MXFP4."""

import torch

# As in aiter, a PyTorch that lacks these types gets bytes.
FP4: torch.dtype = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
E8M0: torch.dtype = getattr(torch, "float8_e8m0fnu", torch.uint8)


def as_bytes(x: torch.Tensor, name: str, dtype: torch.dtype) -> torch.Tensor:
    if x.dtype not in (torch.uint8, dtype):
        raise TypeError(f"{name} has dtype {x.dtype}; expected torch.uint8 or {dtype}")
    return x.view(torch.uint8)
