"""From names in a checkpoint to the modules of a transformers model, which may be called otherwise."""

import re
from dataclasses import dataclass
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

_OF_AN_EXPERT = re.compile(r"(?P<experts>.+?)\.(?:(?P<index>\d+)\.)?(?P<part>\w+)")
_LATER_NAMES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@dataclass(frozen=True)
class Place:
    module: str
    part: str | None = None
    """In a module of experts, the name of the matrix, such as `up_proj`, for which some files say `w3`."""
    expert: int | None = None
    """None where the tensors hold every expert."""

    @property
    def name_in_model(self) -> str:
        """As an exporter that gives each expert its own layers knows it."""
        parts = (self.module, self.expert, self.part)
        return ".".join(str(part) for part in parts if part is not None)


class Names:
    def __init__(self, model: Any, key_mapping: dict[str, str] | None) -> None:  # noqa: ANN401
        conversions = get_model_conversion_mapping(model, key_mapping)
        self._renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        self._converters = [each for each in conversions if isinstance(each, WeightConverter)]
        self._prefix: str = model.base_model_prefix
        self.state = model.state_dict()
        self._experts: dict[str, str | None] = {}

    def key(self, key: str, *, converted: bool = True) -> tuple[str, bool]:
        """The model's name for a tensor, as transformers finds it, and whether it would change the values too."""
        converters = self._converters if converted else []
        renamed, converter = rename_source_key(key, self._renamings, converters, self._prefix, self.state)
        if renamed not in self.state and key in self.state:
            return key, False
        return renamed, converter is not None

    def place(self, name: str) -> Place | None:
        """None for a layer that the model lacks, such as one for multi-token prediction."""
        parts = _OF_AN_EXPERT.fullmatch(name)
        if parts and (experts := self.experts_module(parts["experts"])):
            part = _LATER_NAMES.get(parts["part"], parts["part"])
            return Place(experts, part, None if parts["index"] is None else int(parts["index"]))
        if experts := self.experts_module(name):
            return Place(experts)
        key, is_converted = self.key(name + ".weight")
        if key not in self.state:
            return None
        if is_converted:
            raise ValueError(
                f"{name} is quantised, and transformers would rearrange it into {key}, which needs 16 bits"
            )
        return Place(key.rpartition(".")[0])

    def experts_module(self, name: str) -> str | None:
        if name not in self._experts:
            key, _ = self.key(name + ".down_proj", converted=False)
            self._experts[name] = key.rpartition(".")[0] if key in self.state else None
        return self._experts[name]

    def pattern_for(self, modules: list[str]) -> str:
        """Matches the keys under these modules, which transformers gives its prefix only if the model has them."""
        tails = (re.escape(name.removeprefix(self._prefix + ".")) for name in modules)
        return rf"^(?:{re.escape(self._prefix)}\.)?(?:{'|'.join(tails)})\."
