"""Stands in for aiter, with the modules and signatures that it has at e4048607 and none of fp4jit.aiter's leniency.

fp4jit.aiter does the work. Other tests hold it to aiter's own results.
"""

import enum
import types

import torch

ActivationType = enum.Enum("ActivationType", {"Silu": 0, "Gelu": 1, "Swiglu": 2})
QuantType = enum.Enum("QuantType", {"No": 0, "per_1x32": 3})
dtypes = types.SimpleNamespace(fp4x2=torch.float4_e2m1fn_x2, fp8_e8m0=torch.float8_e8m0fnu)
