"""What the benchmark asks of a contestant, and the graphs that time it."""

import ctypes
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from progress import say
from torch import Tensor

from peers.moe.case import UNQUANTISED, Case, Quantising


@dataclass
class Entry:
    """`launch(case, call)` makes one of a graph's calls. It keeps its weights alive, which the graph does not."""

    label: str
    launch: Callable[[Case, int], object]
    origin: str = ""
    serial: bool = False  # whether its dependent launches become plain ones
    writes_output: bool = True
    quantising: Quantising = UNQUANTISED
    # One that cannot write to the case's y keeps its latest result here, so that no copy is timed.
    own_output: list[Tensor] = field(default_factory=list)


class Contestant(Protocol):
    def warm_up(self, case: Case, tiling: Sequence[int]) -> None:
        """Compiles its kernels, or else only those of `tiling`: a product, and a place among that one's tilings."""

    def entry(self, case: Case, failed: Container[str]) -> Entry:
        """Its fastest way to run `case`, without the tilings whose names have `failed`."""


def check_last_call(case: Case, entry: Entry, run: Callable[[], object]) -> None:
    """`run` ends with that call."""
    case.poison()
    for output in entry.own_output:
        output.fill_(math.nan)
    run()
    for output in entry.own_output:
        case.y.copy_(output)
    if entry.writes_output:
        case.check(entry.quantising)


def rotation(weights: Sequence[Tensor], copies: int) -> list[list[Tensor]]:
    return [list(weights), *([tensor.clone() for tensor in weights] for _ in range(copies - 1))]


def call_driver(function: str, graph: torch.cuda.CUDAGraph, *arguments: object) -> bool:
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(ctypes.c_void_p(graph.raw_cuda_graph()), *arguments)
    if status:
        say(f"a graph keeps its dependent launches, because {function} gave error {status}")
    return not status


def serialise(graph: torch.cuda.CUDAGraph) -> None:
    """Turns a chain's dependent launches into plain ones. An early start can spread blocks unevenly over the SMs."""
    count = ctypes.c_size_t()
    if not call_driver("cuGraphGetNodes", graph, None, ctypes.byref(count)) or count.value < 2:
        return
    count.value -= 1
    sources, targets, kinds = ((ctypes.c_uint64 * count.value)() for _ in range(3))
    if not call_driver("cuGraphGetEdges_v2", graph, sources, targets, kinds, ctypes.byref(count)) or not any(kinds):
        return
    removed = call_driver("cuGraphRemoveDependencies_v2", graph, sources, targets, kinds, count)
    if removed and not call_driver("cuGraphAddDependencies_v2", graph, sources, targets, None, count):
        raise RuntimeError("a graph lost the order of its launches")


def captured(launch: Callable[[int], object], calls: int, serial: bool) -> torch.cuda.CUDAGraph:
    launch(0)  # loads the kernels, which a capture forbids
    graph = torch.cuda.CUDAGraph(keep_graph=serial)
    graph.capture_begin()
    try:
        for call in range(calls):
            launch(call)
    finally:
        graph.capture_end()
    if serial:
        serialise(graph)
    return graph
