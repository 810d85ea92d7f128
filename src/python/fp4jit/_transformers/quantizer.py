"""The quantisation method `fp4jit` of transformers, through which it lets us load and save the quantised layers."""

from typing import Any

import torch
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._quantization import Quantization
from .saving import state_to_save

METHOD = "fp4jit"
_VERSION = 1


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin):
    """A saved model has the first two fields. from_pretrained passes the others to the quantizer, which drops them."""

    def __init__(
        self,
        quant_method: str = METHOD,
        version: int = _VERSION,
        exported: dict[str, Any] | None = None,
        device: str | None = None,
        key_mapping: dict[str, str] | None = None,
        **unknown: object,
    ) -> None:
        if version != _VERSION or unknown:
            raise ValueError(
                f"the model was saved in fp4jit's version {version!r}, with the options {list(unknown)}; this release "
                f"reads version {_VERSION} without any. Upgrade fp4jit"
            )
        self.quant_method: Any = quant_method
        self.version = version
        self.options = {"exported": exported, "device": device, "key_mapping": key_mapping}

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method, "version": self.version}


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    requires_calibration = True
    is_trainable = False
    is_compileable = True

    def is_serializable(self, *arguments: object, **options: object) -> bool:
        return True

    def validate_environment(self, *arguments: object, device_map: object = None, **options: object) -> None:
        places = {str(place) for place in device_map.values()} if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError("device_map offloads part of the model; expected GPUs that hold it all, or the CPU alone")

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:  # noqa: ANN401
        # Not at the top, since swapped models need only saving, which works in older versions of transformers too.
        from .loading import Loading

        own = self._options()
        quantization = Quantization(own["exported"]) if own["exported"] else None
        # transformers calls this where new tensors go to the meta device.
        with torch.device("cpu"):
            self._loading = Loading(model, options.get("checkpoint_files"), quantization, own["key_mapping"])
        # A model in 16 bits may have shared its config with a swapped one, and still loads through transformers.
        if own["exported"] is not None and not self._loading.has_fp4_layers:
            raise ValueError(f"the checkpoint has no FP4 layer that {type(model).__name__} has; use transformers alone")

    def _process_model_after_weight_loading(self, model: Any, **options: object) -> Any:  # noqa: ANN401
        device = self._options()["device"]
        self._loading.finish(None if device is None else torch.device(device))
        del self._loading
        self.quantization_config = model.config.quantization_config = Config()
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:  # noqa: ANN401
        model.config.quantization_config = Config()
        return state_to_save(model), {}

    def _options(self) -> dict[str, Any]:
        assert isinstance(self.quantization_config, Config)
        return self.quantization_config.options
