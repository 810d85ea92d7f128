"""fp4jit in PyTorch models. Importing this registers the operators torch.ops.fp4jit.gemm, .moe and .quantize."""

from ._linear import Linear, swap_linears
from ._moe_module import MoE

__all__ = ["Linear", "MoE", "swap_linears"]

# Pickled models name these classes, so they must name their public place.
Linear.__module__ = MoE.__module__ = __name__
