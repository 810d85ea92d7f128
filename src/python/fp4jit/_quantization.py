"""A checkpoint's quantisation config, in the forms that users have it. The library's one reader interprets it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core


@dataclass(frozen=True)
class Scheme:
    """With neither `op` nor `other`, the layer is not quantised."""

    op: str | None = None
    rule: str | None = None
    other: str | None = None
    """A quantisation that no op follows, as in "FP8 weights"."""
    may_be_uncalibrated: bool = False
    """Whether an export under the rule `static` may lack its scales. Then the rule `token` takes its place."""


class Quantization:
    """Takes a config.json or its `quantization_config`: as a mapping, transformers' object, a file or its folder."""

    def __init__(self, config: object) -> None:
        # Python writes Infinity and NaN, which are no JSON.
        self._text = json.dumps(json.loads(json.dumps(_mapping_of(config), default=str), parse_constant=str))
        self._reader = _core.read_quantisation(self._text)
        self.convention = self._reader.convention
        self.notes = self._reader.notes

    def scheme(self, name: str, alias: str = "") -> Scheme:
        """A config may know a layer by its name in the files, or by the one that it has in the model."""
        op, rule, other = (field or None for field in self._reader.scheme(name, alias))
        # ModelOpt's recipe for FP8 activations calibrates nothing by default.
        return Scheme(op, rule, other, may_be_uncalibrated=rule == "static" and self.convention == "ModelOpt")

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (json.loads(self._text),)


def read_json(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        value = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{os.fspath(path)} holds a {type(value).__name__}; expected a JSON object")
    return value


def _mapping_of(config: object) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return dict(config)
    if hasattr(config, "to_dict"):
        return dict(config.to_dict())
    if not isinstance(config, str | os.PathLike):
        raise TypeError(f"config is a {type(config).__name__}; expected a mapping, a transformers config or a path")
    if not os.path.isdir(config):
        return read_json(config)
    model, older = read_json(Path(config, "config.json")), Path(config, "hf_quant_config.json")
    return model if model.get("quantization_config") or not older.exists() else read_json(older)
