"""Asks the checkpoint's config about one of vLLM's layers, which may be renamed and fuse several matrices."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn
from vllm.model_executor.layers.fused_moe import RoutedExperts

from .._quantization import Quantization, Scheme


@functools.lru_cache(maxsize=4)
def _read(config: str) -> Quantization:
    return Quantization(json.loads(config))


@dataclass(frozen=True)
class Checkpoint:
    config: str
    """As JSON."""
    renames: tuple[tuple[str, str, bool], ...] = ()
    """In the order applied: a part of the checkpoint's names, vLLM's for it, and whether it must come first."""

    def of_model(self, model_config: dict[str, Any]) -> "Checkpoint":
        return replace(self, config=json.dumps(model_config | json.loads(self.config), default=str))

    def renamed(self, mapper: Any) -> "Checkpoint":  # noqa: ANN401
        tables = ((mapper.orig_to_new_substr, False), (mapper.orig_to_new_prefix, True))
        more = [(old, new, leads) for table, leads in tables for old, new in table.items() if new is not None]
        return replace(self, renames=(*self.renames, *(rename for rename in more if rename not in self.renames)))

    @property
    def notes(self) -> Sequence[str]:
        return _read(self.config).notes

    def scheme(self, layer: nn.Module, prefix: str, fused: Mapping[str, Sequence[str]]) -> Scheme:
        spellings = self._spellings(prefix)
        if isinstance(layer, RoutedExperts):
            kinds = filter(None, (layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name))
            # An expert in another format between these fails to load.
            experts = (0, layer.moe_config.num_logical_experts - 1)
            parts = [[f"{name}.{expert}.{kind}" for name in spellings] for kind in kinds for expert in experts]
        else:
            leaves = fused.get(prefix.rpartition(".")[2], ())
            parts = [[name[: name.rfind(".") + 1] + leaf for name in spellings] for leaf in leaves] or [[]]
        schemes = {self._first_mentioned([*names, *spellings]) for names in parts}
        return schemes.pop() if len(schemes) == 1 else Scheme(None, None, "fused parts that are quantised differently")

    def _spellings(self, name: str) -> list[str]:
        """What the checkpoint may call a module. Renames cannot be undone for certain, so there are several."""
        names = [name + "."]
        for old, new, leads in reversed(self.renames):
            names += [one.replace(new, old, 1) for one in names if (one.startswith(new) if leads else new in one)]
            names = list(dict.fromkeys(names))
        return [one.removesuffix(".") for one in names]

    def _first_mentioned(self, names: Sequence[str]) -> Scheme:
        quantization = _read(self.config)
        otherwise = quantization.scheme("")
        return next((scheme for scheme in map(quantization.scheme, names) if scheme != otherwise), otherwise)
