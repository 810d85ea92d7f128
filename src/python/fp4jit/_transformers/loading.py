"""The quantised layers of one checkpoint. transformers builds the model and loads the rest in between its two steps."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import nn

from .. import _core
from .._checkpoints import Matrix, check_block_scales, read_matrix, runnable
from .._experts_modules import ExpertsForm, UnknownExperts, experts_form
from .._linear import Linear
from .._moe_module import MoE
from .._quantization import Quantization, Scheme
from .._replace import owner_of, replace
from .._swap import summary
from .files import Tensors, sort_tensors
from .fp8 import widen_into
from .names import Names, Place
from .saving import MARKS
from .stacking import Part, check_parts, stack_experts

# A buffer of a layer's final size, so that transformers gives the layer a device and counts its memory.
_ROOM = "fp4jit_room"

_Builder: TypeAlias = Callable[[torch.device], nn.Module]


class Loading:
    def __init__(
        self,
        model: Any,  # noqa: ANN401
        files: Sequence[str] | None,
        quantization: Quantization | None,
        key_mapping: dict[str, str] | None,
    ) -> None:
        """Takes the quantised modules of a model on the meta device out of transformers' hands.

        Without `quantization`, the files are what `save_pretrained` wrote.
        """
        self._model, self._quantization, self._names = model, quantization, Names(model, key_mapping)
        self._layers, rest = sort_tensors(files)
        self._builders: dict[str, _Builder] = {}
        self._widened: list[str] = []
        by_module: dict[str, dict[str, Place]] = defaultdict(dict)
        self._places = {name: place for name in self._layers if (place := self._names.place(name))}
        for name, place in self._places.items():
            by_module[place.module][name] = place
        for module, places in by_module.items():
            self._builders[module] = self._builder_for(module, places)
        self.has_fp4_layers = len(self._builders) > len(self._widened)
        self._check_the_rest(rest)
        self._hand_over()

    def finish(self, device: torch.device | None) -> None:
        """Reads the layers, each onto the device that transformers gave it, unless the whole model goes to `device`."""
        model, devices = self._model, {}
        for name in self._builders:
            devices[name] = device or getattr(model.get_submodule(name), _ROOM).device
            delattr(model.get_submodule(name), _ROOM)
        # Beside a quantizer, some versions of transformers check no shapes, and do not cast tensors that they rename.
        for key, tensor in model.state_dict(keep_vars=True).items():
            wanted = self._names.state.get(key, tensor)
            if tensor.shape != wanted.shape:
                raise ValueError(f"{key} has shape {list(tensor.shape)}; expected {list(wanted.shape)}, by the config")
            if tensor.element_size() == 2 and tensor.is_floating_point():
                tensor.data = tensor.data.to(wanted.dtype)
        if device is not None:
            model.to(device)
        with torch.no_grad():
            for name, build in self._builders.items():
                replace(model, name, build(devices[name]))
        if self._widened:
            message = f"{summary(self._widened)} have FP8 weights, which were widened to 16 bits and take 16-bit inputs"
            warnings.warn(message, stacklevel=2)

    def _builder_for(self, module_name: str, places: dict[str, Place]) -> _Builder:
        module, (name, place) = self._model.get_submodule(module_name), next(iter(places.items()))
        tensors = self._layers[name]
        is_saved = name + "._extra_state" in tensors
        if place.part is not None or (is_saved and name + ".w13_codes" in tensors):
            form = self._form_of(module_name)
            if is_saved:
                return partial(_saved_experts, form, tensors, name)
            parts: list[Part] = [(name, place.part or "", place.expert) for name, place in places.items()]
            for name in places:
                self._scheme(name)
            check_parts(module_name, form, parts)
            return partial(stack_experts, form, parts, self._read)
        if len(places) > 1:
            raise ValueError(f"{summary(list(places))} are all {module_name} in the model; expected one layer for it")
        if tensors.is_fp8(name + ".weight") and self._config_scheme(name).other:
            self._widened.append(name)
            return partial(_widened, module, tensors, name)
        if type(module) is not nn.Linear:
            raise ValueError(f"{name} is quantised, and is a {type(module).__name__}; expected an nn.Linear")
        if is_saved:
            return partial(_saved_linear, module, tensors, name)
        return partial(_exported_linear, module, tensors, name, self._scheme(name))

    def _form_of(self, name: str) -> ExpertsForm:
        try:
            return experts_form(self._model.get_submodule(name), owner_of(self._model, name))
        except UnknownExperts as error:
            raise ValueError(f"{name} is quantised, and fp4jit cannot run these experts: {error}") from None

    def _config_scheme(self, name: str) -> Scheme:
        if self._quantization is None:
            raise ValueError(f"{name} is quantised, and config.json does not say how; expected a quantization_config")
        return self._quantization.scheme(name, self._places[name].name_in_model)

    def _scheme(self, name: str) -> Scheme:
        return runnable(self._config_scheme(name), name)

    def _read(self, name: str) -> Matrix:
        return read_matrix(self._layers[name], name, self._scheme(name))

    def _check_the_rest(self, rest: Tensors) -> None:
        unquantised = []
        for key in rest:
            target, _ = self._names.key(key)
            owner = target
            while owner and owner not in self._builders:
                owner = owner.rpartition(".")[0]
            layer, _, part = key.rpartition(".")
            if part in ("pre_quant_scale", "input_rotation") and self._names.place(layer):
                raise ValueError(f"{key} changes the input of a layer in 16 bits, which transformers would not do")
            if part == "weight" and self._should_be_fp4(layer, target):
                unquantised.append(layer)
            if owner:
                raise ValueError(f"{key} belongs to {owner}, which is quantised, and fp4jit cannot apply it")
            if not rest.is_wide(key) and target in self._names.state and self._names.state[target].is_floating_point():
                raise ValueError(
                    f"{key} is quantised in a form that fp4jit does not read; expected a matrix per expert"
                )
        if unquantised:
            warnings.warn(f"the config quantises {summary(unquantised)}, which the files hold in 16 bits", stacklevel=2)

    def _should_be_fp4(self, name: str, key_in_model: str) -> bool:
        module = key_in_model.rpartition(".")[0]
        is_linear = key_in_model in self._names.state and type(self._model.get_submodule(module)) is nn.Linear
        return is_linear and self._quantization is not None and bool(self._quantization.scheme(name, module).op)

    def _hand_over(self) -> None:
        model = self._model
        for name in self._builders:
            module = model.get_submodule(name)
            size = sum(tensor.numel() for tensor in module.parameters(recurse=False))
            for attribute, tensor in list(module.named_parameters(recurse=False)):
                # It stays an attribute, since the model's initialisers may look for it.
                delattr(module, attribute)
                setattr(module, attribute, tensor.detach())
            size = 2 * size if name in self._widened else size * 9 // 16
            module.register_buffer(_ROOM, torch.empty(size, dtype=torch.uint8, device="meta"))
        ties = model.all_tied_weights_keys
        for target, source in list(ties.items()):
            if any(key.rpartition(".")[0] in self._builders for key in (target, source)):
                del ties[target]
        for attribute, pattern in (("missing", _ROOM), ("unexpected", self._names.pattern_for(list(self._builders)))):
            attribute = f"_keys_to_ignore_on_load_{attribute}"
            setattr(model, attribute, {*(getattr(model, attribute) or ()), pattern})


def _exported_linear(module: nn.Linear, tensors: Tensors, name: str, scheme: Scheme, device: torch.device) -> Linear:
    matrix = read_matrix(tensors, name, scheme)
    if matrix.weight.shape != module.weight.shape:
        raise ValueError(f"{name} has shape {list(matrix.weight.shape)}; expected {list(module.weight.shape)}")
    if matrix.bias is None and module.bias is not None:
        raise ValueError(f"{name}.bias is missing; expected it, since the model's layer has one")
    return Linear._from_matrix(name, matrix, device, module.weight.dtype)


def _widened(module: nn.Module, tensors: Tensors, name: str, device: torch.device) -> nn.Module:
    widen_into(module, tensors, name, device)
    return module


def _saved_state(tensors: Tensors, name: str) -> dict[str, torch.Tensor]:
    parts = (key.removeprefix(name + ".") for key in tensors)
    return {part: tensors[f"{name}.{part}"] for part in parts if part not in MARKS.values()}


def _restore(layer: Linear | MoE, state: dict[str, torch.Tensor], name: str) -> None:
    try:
        layer.load_state_dict(state)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None
    for part in ["scales"] if isinstance(layer, Linear) else ["w13_scales", "w2_scales"]:
        check_block_scales(f"{name}.{part}", getattr(layer, part), _core.format_of(layer.op))


def _saved_linear(module: nn.Linear, tensors: Tensors, name: str, device: torch.device) -> Linear:
    state = _saved_state(tensors, name)
    has_bias = "bias" in state or module.bias is not None
    bias_dtype = state["bias"].dtype if "bias" in state else None
    # NVFP4's block divides MXFP4's, and the state brings the real op.
    layer = Linear(*module.weight.shape[::-1], bias=has_bias, op="nvfp4-w4a16", device=device, dtype=bias_dtype)
    _restore(layer, state, name)
    layer._dtype = module.weight.dtype
    return layer


def _saved_experts(form: ExpertsForm, tensors: Tensors, name: str, device: torch.device) -> MoE:
    sizes = (form.experts, form.hidden, form.intermediate)
    layer = MoE(*sizes, op="nvfp4-w4a16", activation=form.activation, device=device)
    _restore(layer, _saved_state(tensors, name), name)
    layer.topk, layer._dtype = form.topk or layer.topk, form.dtype
    return layer
