"""The contestants of moe.py, and the heats that compile and time them. Their modules are imported in child processes.

A contestant's module has a function `contestant(name, weights)`, which gives a `contestant.Contestant`.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from peers import FLOOR, OURS
from peers.crew import Heat

INDEXED, GROUPED = "Humming-indexed", "Humming-grouped"
INDEXED_FP8, GROUPED_FP8 = FP8_CONTESTANTS = "Humming-indexed-FP8", "Humming-grouped-FP8"
MODULES = {
    OURS: "fp4jit_call",
    INDEXED: "humming_layer",
    GROUPED: "humming_layer",
    INDEXED_FP8: "humming_fp8",
    GROUPED_FP8: "humming_fp8",
    "torch": "grouped_mm",
    FLOOR: "read_floor",
}
CONTESTANTS = tuple(MODULES)
AITER_MOE = "fused_moe"  # beside_aiter.py runs it, on AMD cards
AITER_MODULES = {AITER_MOE: "aiter_layer"}
MOST_TILINGS = 6  # of one product


@dataclass
class LayerHeat(Heat):
    skew: bool = False


def tiling_name(contestant: str, product: int, place: int) -> str:
    """In a warm-up each tiling enters under a name of its own, so that one that crashes is left out of the sweep."""
    return f"{contestant} {product} {place}"


def warm_up_heats(heats: Sequence[LayerHeat]) -> list[LayerHeat]:
    """They share their figures with the timed heats, so whoever fails to warm up is not timed."""
    # The long ones come first. Models alternate, since the largest would not fit the card in every process at once.
    ordered = sorted(heats, key=lambda heat: heat.problem.m)
    parts = [
        (heat, [tiling_name(name, product, place) for place in range(MOST_TILINGS)])
        for name in (*FP8_CONTESTANTS, INDEXED, GROUPED)
        for product in (0, 1)
        for heat in ordered
        if name in heat.names
    ]
    names = dict.fromkeys(name for heat in heats for name in heat.names)
    parts += [(heat, [name]) for name in names for heat in ordered if name in heat.names]
    return [dataclasses.replace(heat, names=names, timed=False) for heat, names in parts]
