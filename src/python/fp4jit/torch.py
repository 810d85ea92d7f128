"""fp4jit in PyTorch models. Importing this registers the operators under torch.ops.fp4jit."""

from ._linear import Linear
from ._moe_module import MoE
from ._swap import swap_linears
from ._warm_up import tune, warm_up

__all__ = ["Linear", "MoE", "swap_linears", "tune", "warm_up"]

# Pickled models name these classes, so they must name their public place.
Linear.__module__ = MoE.__module__ = __name__
