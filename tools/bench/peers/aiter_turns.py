"""A crew's work for beside_aiter.py. A card times products and layers as for any peer; the simulator checks them."""

import contextlib
import importlib.metadata
import os
from collections.abc import Iterator

import torch
from figures import Figure, Layer
from torch_device import select_device

import fp4jit
from peers import CORRECT, turns
from peers.case import Case
from peers.crew import Heat, Report
from peers.moe import LayerHeat
from peers.moe import case as layer_case
from peers.moe import turns as layer_turns
from peers.moe.contestant import check_last_call
from peers.processes import failure


def start(device: str) -> dict[str, str]:
    os.setpgrp()  # aiter builds modules on first use, and those compilers must end with this process
    select_device(device)
    card = "the simulator" if device == "sim" else turns.start(f"cuda:{torch.cuda.current_device()}")["card"]
    versions = {"card": card, "fp4jit": fp4jit.__version__, "PyTorch": str(torch.__version__)}
    for name in ("amd-aiter", "aiter", "triton", "flydsl"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def checked(name: str, heat: Heat) -> Figure:
    if isinstance(heat.problem, Layer):
        layer = layer_case.Case(heat.problem, layer_case.Weights(heat.problem, "cpu"), cache_bytes=1)
        entry = layer_turns.contestant_of(name, layer.weights).entry(layer, ())
        check_last_call(layer, entry, lambda: entry.launch(layer, layer.calls - 1))
        return Figure(None, CORRECT + entry.label, entry.origin)
    product = Case(heat.problem, "cpu")
    variant = turns.variant_of(name, product, heat)
    product.poison()
    variant.launch(variant.weights)
    product.check(variant.rounding)
    return Figure(None, CORRECT + variant.label, variant.origin)


def reports(heat: Heat) -> Iterator[Report]:
    if heat.tuned_database:
        fp4jit.configure(databases=[heat.tuned_database])
    if heat.timed:
        yield from layer_turns.reports(heat) if isinstance(heat, LayerHeat) else turns.reports(heat)
        return
    for name in heat.names:
        yield Report(name)
        try:
            yield Report(name, checked(name, heat))
        except Exception as error:
            yield Report(name, Figure(None, failure(name, heat.problem, "", error).error))
