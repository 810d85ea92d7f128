"""Checks and times a peer's variants, by the method in docs/performance.md."""

import importlib
import itertools
import statistics
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from peers import PEERS
from peers.case import Case, Variant
from peers.processes import Job, Outcome, failure

CACHES_OF_WEIGHTS = 4
LEAST_COPIES, MOST_COPIES = 3, 320
INFINITY_CACHE_BYTES = 256 << 20
MOST_COPIES_ON_AMD = 4096  # 320 copies of small weights would fit in that cache
LEAST_LAUNCHES = 64
SWEEP_REPLAYS, FINAL_REPLAYS = 3, 21


def last_level_cache_bytes() -> int:
    # PyTorch gives an AMD card's L2, behind which lies the Infinity Cache.
    return INFINITY_CACHE_BYTES if torch.version.hip else int(torch.cuda.get_device_properties().L2_cache_size)


def rotation(weights: Sequence[Tensor]) -> list[list[Tensor]]:
    """Enough copies that no launch finds its weights in the cache."""
    count = -(-CACHES_OF_WEIGHTS * last_level_cache_bytes() // sum(tensor.nbytes for tensor in weights))
    most = MOST_COPIES_ON_AMD if torch.version.hip else MOST_COPIES
    return [[tensor.clone() for tensor in weights] for _ in range(min(most, max(LEAST_COPIES, count)))]


def captured(variant: Variant, launches: list[list[Tensor]]) -> torch.cuda.CUDAGraph:
    variant.launch(launches[0])  # loads the kernel, which a capture forbids
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for weights in launches:
            variant.launch(weights)
    finally:
        graph.capture_end()
    return graph


def replayed_us(case: Case, variant: Variant, copies: list[list[Tensor]], replays: int) -> float:
    launches = copies * -(-LEAST_LAUNCHES // len(copies))
    graph = captured(variant, launches)
    case.poison()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    graph.replay()
    for event in events:
        graph.replay()
        event.record()
    case.check()
    replay_ms: float = statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))
    return 1e3 * replay_ms / len(launches)


def screen(peer: str, case: Case, variants: list[Variant]) -> Iterator[Outcome]:
    for variant in variants:
        try:
            case.poison()
            variant.launch(variant.weights)
            case.check()
            yield Outcome(case.problem, variant.label)
        except Exception as error:
            yield failure(peer, case.problem, variant.label, error)


def time_fastest(peer: str, case: Case, variants: list[Variant]) -> Iterator[Outcome]:
    copies = rotation(variants[0].weights)
    swept = []
    for variant in variants:
        try:
            swept.append((replayed_us(case, variant, copies, SWEEP_REPLAYS), variant))
        except Exception as error:
            yield failure(peer, case.problem, variant.label, error)
    if swept:
        # Timed afresh, because the least of several noisy times is too low.
        _, fastest = min(swept, key=lambda pair: pair[0])
        yield Outcome(case.problem, fastest.label, replayed_us(case, fastest, copies, FINAL_REPLAYS))


def outcomes(job: Job) -> Iterator[Outcome]:
    module = importlib.import_module(PEERS[job.peer])
    torch.cuda.set_device(job.device)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    for problem in job.problems:
        try:
            case = Case(problem)
            variants = list(module.variants(case))
            if job.labels is None:
                yield from screen(job.peer, case, variants)
            else:
                yield from time_fastest(job.peer, case, [v for v in variants if v.label in job.labels[problem]])
        except Exception as error:
            yield failure(job.peer, problem, "", error)
