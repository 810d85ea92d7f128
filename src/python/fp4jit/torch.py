"""fp4jit in PyTorch models. Importing this registers the operators torch.ops.fp4jit.gemm and .quantize."""

from ._linear import Linear, swap_linears

__all__ = ["Linear", "swap_linears"]

# Pickled models name the class, so they must name its public place.
Linear.__module__ = __name__
