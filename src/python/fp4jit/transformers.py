"""FP4 checkpoints as transformers models. docs/transformers.md is the manual."""

import copy
import os
import warnings
from typing import Any

import torch
import transformers

if int(transformers.__version__.partition(".")[0]) < 5:
    raise ImportError(f"fp4jit.transformers needs transformers 5, from 5.17 on; this is {transformers.__version__}")

from transformers.utils import cached_file

from . import _core
from . import torch as _layers  # noqa: F401  (gives the layers their public names)
from ._layer import Layer, check_accumulate
from ._preferences import NOTHING_FOR_FP8, Preferences
from ._quantization import Quantization, read_json
from ._transformers.quantizer import METHOD, Config
from ._warm_up import DEFAULT_MAX_TOKENS, check_tokens, warm_up_after_loading

__all__ = ["from_pretrained"]

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_REFUSED_OPTIONS = ("quantization_config", "state_dict", "gguf_file", "tp_plan", "distributed_config", "device_mesh")


def from_pretrained(
    path: str | os.PathLike[str],
    *,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    accumulate: str | None = None,
    fp8_activations: bool = False,
    **kwargs: Any,  # noqa: ANN401
) -> Any:  # noqa: ANN401
    """The model of an FP4 checkpoint, from a folder or the Hub, with fp4jit's layers. `kwargs` go to transformers.

    Without a `device_map` it goes to the current GPU, if there is one. It comes warm for calls of up to `max_tokens`
    tokens; 0 compiles nothing ahead.

    `accumulate` is for layers under the op `mxfp4`: by default `fast`, or what a saved model has. `fp8_activations`
    gives the op `mxfp4-w4a8` to MXFP4 layers whose activations would stay in 16 bits.
    """
    check_accumulate("accumulate", accumulate)
    if not isinstance(fp8_activations, bool):
        raise TypeError(f"fp8_activations is {fp8_activations!r}; expected True or False")
    if max_tokens != 0:
        check_tokens("max_tokens", max_tokens)
    for name in _REFUSED_OPTIONS:
        if kwargs.get(name) is not None:
            raise ValueError(f"{name} is given; expected None, since fp4jit reads whole layers from the checkpoint")
    hub = {name: kwargs.pop(name) for name in _HUB_OPTIONS if name in kwargs}
    for name in ("dtype", "torch_dtype"):
        if kwargs.get(name) == "auto":
            del kwargs[name]
    config, kwargs = _read_config(path, hub, kwargs)
    model_class = _model_class(config, kwargs)
    on_gpu = kwargs.get("device_map") is None and torch.cuda.is_available() and not _core.simulates()
    _take_over(config, path, hub, device="cuda" if on_gpu else None, key_mapping=kwargs.get("key_mapping"))
    is_exported = bool(config.quantization_config.get("exported"))
    preferences = Preferences(accumulate or ("fast" if is_exported else None), fp8_activations)

    wants_report = kwargs.pop("output_loading_info", False)
    model, report = model_class.from_pretrained(path, config=config, output_loading_info=True, **hub, **kwargs)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{os.fspath(path)} lacks {len(missing)} tensors of {type(model).__name__}: {missing[:4]}")
    took_fp8 = [preferences.apply(layer) for layer in model.modules() if isinstance(layer, Layer)]
    if fp8_activations and not any(took_fp8):
        warnings.warn(f"fp8_activations {NOTHING_FOR_FP8}", stacklevel=2)
    if max_tokens != 0:
        warm_up_after_loading(model, max_tokens)
    return (model, report) if wants_report else model


def _read_config(
    path: str | os.PathLike[str], hub: dict[str, Any], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The config takes the options that are its own, and gives back the others."""
    given = kwargs.pop("config", None)
    if isinstance(given, transformers.PreTrainedConfig):
        return copy.deepcopy(given), kwargs
    shared = {name: kwargs[name] for name in ("trust_remote_code", "dtype", "torch_dtype") if name in kwargs}
    config, rest = transformers.AutoConfig.from_pretrained(given or path, return_unused_kwargs=True, **hub, **kwargs)
    return config, {name: value for name, value in rest.items() if name not in (*hub, "name_or_path")} | shared


def _model_class(config: Any, kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
    """The class that was exported, so that a model's vision tower or other head is loaded too."""
    is_remote = kwargs.get("trust_remote_code") and getattr(config, "auto_map", None)
    exported = None if is_remote or not config.architectures else getattr(transformers, config.architectures[0], None)
    fits = exported is not None and exported.config_class is type(config)
    return exported if fits else transformers.AutoModelForCausalLM


def _take_over(config: Any, path: str | os.PathLike[str], hub: dict[str, Any], **options: Any) -> None:  # noqa: ANN401
    """Puts fp4jit's method in the exporter's place, so that transformers does not look for the exporter's package."""
    exported = config.to_dict()
    quantization = Quantization(exported)
    if not quantization.convention:
        older = cached_file(path, "hf_quant_config.json", _raise_exceptions_for_missing_entries=False, **hub)
        if older is not None:
            exported = read_json(older)
            quantization = Quantization(exported)
    for note in quantization.notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=3)
    if quantization.convention == METHOD:
        own = exported["quantization_config"]
    else:
        own = Config().to_dict() | {"exported": exported if quantization.convention else {}}
    vars(config.get_text_config(decoder=True)).pop("quantization_config", None)
    config.quantization_config = own | options
