"""A layer made of a peer's two products and our glue, with a sweep of each product's tilings."""

import abc
import functools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from moe_suite import matrix_shape, weight_copies
from torch import Tensor

from peers.moe import tiling_name
from peers.moe.case import UNQUANTISED, Case, Weights
from peers.moe.contestant import Entry, captured, rotation
from peers.moe.glue import PDL_LEVELS, Sorted, refuse_unfit
from peers.processes import failure
from peers.turns import replay_ms

SWEEP_REPLAYS = 3
SWEEP_SHARE = 4  # a sweep's graphs hold one in so many of the calls


@dataclass(frozen=True)
class Tiling:
    """How to run one product."""

    padded: tuple[int, int]  # N and K of its repacked weights
    height: int = 0  # the rows in a tile to sort for, or 0 if it takes sorted rows
    options: str = ""


class Operand(NamedTuple):
    """A product's activations."""

    values: Tensor
    scales: Tensor | None = None  # of each row, if the values are quantised


def swept_ms(launch: Callable[[int], object], case: Case, serial: bool) -> float:
    return replay_ms([captured(launch, swept_calls(case), serial)], SWEEP_REPLAYS)[0]


def swept_calls(case: Case) -> int:
    return max(case.copies, case.calls // SWEEP_SHARE)


class Pipeline(abc.ABC):
    adds_bias = True
    widens = False  # whether it holds its weights in bf16
    quantising = UNQUANTISED

    def __init__(self, name: str, weights: Weights) -> None:
        self.name, self.weights = name, weights
        self.copies: dict[tuple[int, tuple[int, int]], list[list[Tensor]]] = {}

    @abc.abstractmethod
    def tilings(self, product: int, tokens: int) -> list[Tiling]:
        """The peer's own choice comes first."""

    @abc.abstractmethod
    def repack(self, product: int, padded: tuple[int, int]) -> list[Tensor]: ...

    @abc.abstractmethod
    def multiply(self, product: int, tiling: Tiling, w: Sequence[Tensor], a: Operand, order: Sorted) -> Tensor: ...

    def spread(self, x: Tensor, order: Sorted) -> Operand:
        return Operand(order.spread(x))

    def activate(self, z: Tensor, bias: Tensor | None, order: Sorted) -> Operand:
        return Operand(order.activate(z, bias))

    def run_product(self, case: Case, call: int, product: int, tiling: Tiling, a: Operand, order: Sorted) -> Tensor:
        key = product, tiling.padded
        if key not in self.copies:
            count = weight_copies(case.layer, case.cache_bytes, self.widens)
            self.copies[key] = rotation(self.repack(*key), count)
        return self.multiply(product, tiling, self.copies[key][call % len(self.copies[key])], a, order)

    def around(
        self, case: Case, call: int, order: Sorted, multiply: Callable[[int, Operand], Tensor]
    ) -> tuple[Operand, Operand]:
        """Runs the glue around the two products, and returns their inputs."""
        biases = [None, None] if self.adds_bias else self.weights.biases
        a = self.spread(case.x, order)
        intermediate = self.activate(multiply(0, a), biases[0], order)
        order.sum(multiply(1, intermediate), case.topk_weights[call], biases[1], case.y)
        return a, intermediate

    def run_layer(self, tilings: Sequence[Tiling], pdl: int, case: Case, call: int) -> tuple[Operand, Operand]:
        order = Sorted(case.layer, case.topk_ids[call], [tiling.height for tiling in tilings], pdl)
        return self.around(case, call, order, lambda p, a: self.run_product(case, call, p, tilings[p], a, order))

    def warm_up_glue(self, case: Case) -> None:
        def unwritten(product: int, a: Operand) -> Tensor:
            return case.x.new_empty(case.topk_ids[0].numel(), matrix_shape(case.layer, product)[0])

        over_tiles = self.tilings(0, case.layer.m)[0].height
        for pdl in PDL_LEVELS:
            for heights in ((16,), (16, 32)) if over_tiles else ((),):
                self.around(case, 0, Sorted(case.layer, case.topk_ids[0], heights, pdl), unwritten)

    def warm_up(self, case: Case, tiling: Sequence[int]) -> None:
        refuse_unfit(case.layer)
        if not tiling:
            self.warm_up_glue(case)
            return
        product, place = tiling
        for chosen in self.tilings(product, case.layer.m)[place : place + 1]:
            order = Sorted(case.layer, case.topk_ids[0], [chosen.height], 0)
            if product:
                a = self.activate(case.x.new_zeros(order.slots, 2 * case.layer.k), None, order)
            else:
                a = self.spread(case.x, order)
            self.multiply(product, chosen, self.repack(product, chosen.padded), a, order)

    def product_ms(self, case: Case, product: int, tilings: Sequence[Tiling]) -> float:
        """Checks the layer, and then times one of its products alone, on routings that were sorted beforehand."""
        case.poison()
        a = self.run_layer(tilings, 0, case, case.calls - 1)[product]
        case.check(self.quantising)
        tiling = tilings[product]
        orders = [Sorted(case.layer, ids, [tiling.height], 0) for ids in case.topk_ids[: swept_calls(case)]]
        return swept_ms(lambda call: self.run_product(case, call, product, tiling, a, orders[call]), case, serial=True)

    def fastest_tilings(self, case: Case, failed: Container[str]) -> list[Tiling]:
        candidates = []
        for product in (0, 1):
            listed = enumerate(self.tilings(product, case.layer.m))
            candidates.append([t for place, t in listed if tiling_name(self.name, product, place) not in failed])
        if not all(candidates):
            raise ValueError("none of its tilings compiled and ran")
        best = [tilings[0] for tilings in candidates]
        for product, tilings in enumerate(candidates):
            times = {}
            for tiling in tilings if len(tilings) > 1 else ():
                try:
                    times[tiling] = self.product_ms(case, product, [*best[:product], tiling, *best[product + 1 :]])
                except (RuntimeError, ValueError) as error:
                    failure(self.name, case.layer, tiling.options, error)
                torch.cuda.empty_cache()  # the graph's pool
            best[product] = min(times, key=times.__getitem__, default=best[product])
            self.copies = {key: copies for key, copies in self.copies.items() if key[1] == best[key[0]].padded}
        return best

    def entry(self, case: Case, failed: Container[str]) -> Entry:
        refuse_unfit(case.layer)
        best = self.fastest_tilings(case, failed)
        modes = [(0, True), *((pdl, False) for pdl in PDL_LEVELS)]
        pdl, serial = min(
            modes, key=lambda mode: swept_ms(functools.partial(self.run_layer, best, mode[0], case), case, mode[1])
        )
        torch.cuda.empty_cache()
        launches = "no dependent launch" if serial else f"dependent launch at level {pdl}"
        label = "; ".join([*dict.fromkeys(tiling.options for tiling in best), launches])
        return Entry(label, functools.partial(self.run_layer, best, pdl), serial=serial, quantising=self.quantising)
