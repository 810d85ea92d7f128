"""Checks a layer's contestants and times them in turn, in one process, so that all meet the same clocks and heat."""

import functools
import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from figures import Figure, Layer
from moe_suite import without_tokens

import fp4jit
from peers import name_and_op
from peers.crew import Report
from peers.moe import AITER_MODULES, MODULES, LayerHeat
from peers.moe.case import Case, Weights
from peers.moe.contestant import Contestant, Entry, captured, check_last_call
from peers.processes import failure
from peers.timing import last_level_cache_bytes
from peers.turns import replay_ms, start

__all__ = ["reports", "start"]

DEVICE = "cuda"
REPLAYS_MS = 700  # for all of a layer's contestants
LEAST_REPLAYS, MOST_REPLAYS = 7, 15


@dataclass
class Entrant:
    entry: Entry
    graphs: list[torch.cuda.CUDAGraph]  # for uniform routing, and perhaps for skewed


@functools.lru_cache(maxsize=1)
def weights_of(layer: Layer) -> Weights:
    return Weights(layer, DEVICE)


def contestant_of(name: str, weights: Weights) -> Contestant:
    module = (MODULES | AITER_MODULES)[name_and_op(name, weights.layer.op)[0]]
    contestant: Contestant = importlib.import_module(f"peers.moe.{module}").contestant(name, weights)
    return contestant


def checked_graph(case: Case, entry: Entry) -> torch.cuda.CUDAGraph:
    graph = captured(functools.partial(entry.launch, case), case.calls, entry.serial)
    check_last_call(case, entry, graph.replay)
    torch.cuda.synchronize()
    return graph


def timed(entrants: dict[str, Entrant], calls: int) -> Iterator[Report]:
    field = [graph for entrant in entrants.values() for graph in entrant.graphs]
    rounds = min(MOST_REPLAYS, max(LEAST_REPLAYS, int(REPLAYS_MS / sum(replay_ms(field, 1)))))
    times = iter(replay_ms(field, rounds))
    for name, entrant in entrants.items():
        uniform, *skewed = (1e3 * next(times) / calls for _ in entrant.graphs)
        yield Report(name, Figure(uniform, entrant.entry.label, entrant.entry.origin, skewed[0] if skewed else None))


def warm_up(name: str, case: Case) -> None:
    contestant, *tiling = name.split()
    try:
        contestant_of(contestant, case.weights).warm_up(case, list(map(int, tiling)))
        torch.cuda.synchronize()
    except torch.OutOfMemoryError:
        pass  # many processes share the card now; it compiles when it is timed, alone
    except ImportError:
        if not tiling:  # once is enough to say so
            raise


def entrant_of(name: str, cases: Sequence[Case], heat: LayerHeat) -> Entrant:
    entry = contestant_of(name, cases[0].weights).entry(cases[0], heat.figures)
    return Entrant(entry, [checked_graph(case, entry) for case in cases])


def contest(heat: LayerHeat, layer: Layer) -> Iterator[Report]:
    weights = weights_of(without_tokens(layer))
    routings = (False, True) if heat.timed and heat.skew else (False,)
    cases = [Case(layer, weights, last_level_cache_bytes(), skewed) for skewed in routings]
    entrants = {}
    for name in heat.names:
        yield Report(name)
        try:
            if heat.timed:
                entrants[name] = entrant_of(name, cases, heat)
            else:
                warm_up(name, cases[0])
        except Exception as error:
            yield Report(name, Figure(None, failure(name, layer, "", error).error))
            # After a device fault or a broken capture this raises too, and a fresh process takes over.
            torch.rand(1, device=DEVICE).item()
        torch.cuda.empty_cache()  # a capture cannot free memory that it lacks
    if entrants:
        yield Report(None)
        yield from timed(entrants, cases[0].calls)


def reports(heat: LayerHeat) -> Iterator[Report]:
    assert isinstance(heat.problem, Layer)
    if heat.tuned_database:
        fp4jit.configure(databases=[heat.tuned_database])
    yield from contest(heat, heat.problem)
    if not heat.timed:
        weights_of.cache_clear()
    torch.cuda.empty_cache()
