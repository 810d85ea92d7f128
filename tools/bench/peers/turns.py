"""Checks a problem's contestants and times them in turn, in one process, so that all meet the same clocks and heat."""

import importlib
import importlib.metadata
import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from figures import Figure
from torch import Tensor

import fp4jit
from peers import AITER_PEERS, FP8_PEERS, OURS, OURS_TUNED, PEERS, fp4jit_call, name_and_op
from peers.case import Case, Variant
from peers.crew import Heat, Report
from peers.processes import failure
from peers.timing import FINAL_REPLAYS, LEAST_LAUNCHES, captured, rotation

# Long calls get fewer launches and fewer replays. This much arithmetic takes an H100 about 6 ms.
GRAPH_FLOPS = 4 * 10**12
REPLAYS_MS = 200
LEAST_REPLAYS = 5


@dataclass
class Entrant:
    variant: Variant
    launches: list[list[Tensor]]  # the graph does not keep its weights alive
    graph: torch.cuda.CUDAGraph


def start(device: str) -> dict[str, str]:
    """Returns the card's name and the packages' versions."""
    torch.cuda.set_device(device)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.set_float32_matmul_precision("high")  # for the reference: TF32 holds its 16-bit operands exactly
    fp4jit.configure(tune=False)
    humming = next((found.version for found in importlib.metadata.distributions(name="humming-kernels")), "missing")
    versions = {"fp4jit": fp4jit.__version__, "PyTorch": str(torch.__version__), "Humming": humming}
    return {"card": torch.cuda.get_device_name(), **versions}


def variant_of(name: str, case: Case, heat: Heat) -> Variant:
    name, op = name_and_op(name, case.problem.op)
    if name == OURS:
        return fp4jit_call.untuned(case, op)
    if name == OURS_TUNED and heat.tuned_database:
        return fp4jit_call.tuned(case, op, heat.tuned_database)
    peer = next((peer for peer, in_fp8 in FP8_PEERS.items() if name == in_fp8), name)
    module = importlib.import_module((PEERS | AITER_PEERS)[peer])
    variant: Variant = module.untuned(case) if name == peer else module.untuned_fp8(case)
    return variant


def checked_entrant(case: Case, variant: Variant) -> Entrant:
    problem = case.problem
    copies = rotation(variant.weights)
    affordable = GRAPH_FLOPS // (2 * problem.m * problem.n * problem.k * len(copies))
    launches = copies * max(1, min(affordable, -(-LEAST_LAUNCHES // len(copies))))
    graph = captured(variant, launches)
    case.poison()
    graph.replay()
    case.check(variant.rounding)
    return Entrant(variant, launches, graph)


def replay_ms(graphs: Sequence[torch.cuda.CUDAGraph], rounds: int) -> list[float]:
    """Each graph's median."""
    turns = [graphs[-1], *list(graphs) * rounds]  # the first is untimed, and lets the host get ahead
    events = [torch.cuda.Event(enable_timing=True) for _ in turns]
    for graph, event in zip(turns, events, strict=True):
        graph.replay()
        event.record()
    events[-1].synchronize()
    times = [before.elapsed_time(after) for before, after in itertools.pairwise(events)]
    return [statistics.median(times[place :: len(graphs)]) for place in range(len(graphs))]


def timed(entrants: dict[str, Entrant]) -> Iterator[Report]:
    field = [entrant.graph for entrant in entrants.values()]
    rounds = min(FINAL_REPLAYS, max(LEAST_REPLAYS, int(REPLAYS_MS / sum(replay_ms(field, 1)))))
    for (name, entrant), ms in zip(entrants.items(), replay_ms(field, rounds), strict=True):
        yield Report(name, Figure(1e3 * ms / len(entrant.launches), entrant.variant.label, entrant.variant.origin))


def reports(heat: Heat) -> Iterator[Report]:
    case = Case(heat.problem)
    entrants = {}
    for name in heat.names:
        yield Report(name)
        try:
            variant = variant_of(name, case, heat)
            if heat.timed:
                entrants[name] = checked_entrant(case, variant)
            else:
                variant.launch(variant.weights)
                torch.cuda.synchronize()
        except Exception as error:
            yield Report(name, Figure(None, failure(name, heat.problem, "", error).error))
            # After a device fault or a broken capture this raises too, and a fresh process takes over.
            torch.rand(1, device="cuda").item()
    if entrants:
        yield Report(None)
        yield from timed(entrants)
