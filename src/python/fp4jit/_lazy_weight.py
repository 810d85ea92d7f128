"""`Linear.weight`: its shape, dtype and device cost nothing, and its values are dequantised at each use."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only


def _refuse_writing() -> NoReturn:
    raise RuntimeError("the weight of an fp4jit Linear cannot be written; make a new one with Linear.from_linear")


class LazyWeight(torch.Tensor):
    _compute: Callable[[], torch.Tensor]

    def __new__(cls, like: torch.Tensor, device: torch.device, compute: Callable[[], torch.Tensor]) -> "LazyWeight":
        options: dict[str, Any] = {
            "strides": like.stride(),
            "storage_offset": like.storage_offset(),
            "dtype": like.dtype,
        }
        weight: LazyWeight = torch.Tensor._make_wrapper_subclass(cls, like.shape, device=device, **options)
        weight._compute = compute
        return weight

    def __repr__(self, **options: object) -> str:
        return repr(self._compute())

    # Having this also keeps PyTorch's fused paths, which would bypass the layer, from taking the weight.
    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # noqa: ANN401
        name = getattr(function, "__name__", "")
        writes = name == "__setitem__" or (name == "__set__" and function.__self__.__name__ == "data")
        if writes and isinstance(args[0], cls):
            _refuse_writing()
        if name == "data_ptr":
            raise RuntimeError("the weight of an fp4jit Linear has no address; use weight.contiguous()")
        if name in ("tolist", "numpy", "__array__", "__dlpack__", "contiguous", "__deepcopy__", "__reduce_ex__"):
            args = (args[0]._compute(), *args[1:])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # noqa: ANN401
        if operator is torch.ops.aten.detach.default:
            return cls(args[0], args[0].device, args[0]._compute)
        kwargs = kwargs or {}
        for place, argument in enumerate(operator._schema.arguments):
            value = args[place] if place < len(args) else kwargs.get(argument.name)
            if isinstance(value, cls) and argument.alias_info is not None and argument.alias_info.is_write:
                _refuse_writing()
        args, kwargs = tree_map_only(cls, lambda weight: weight._compute(), (args, kwargs))
        result = operator(*args, **kwargs)
        if not operator.is_view:
            return result

        # Writing through a view would be lost, so it is guarded too.
        def guarded(view: torch.Tensor) -> torch.Tensor:
            is_alias = view.untyped_storage().data_ptr() == args[0].untyped_storage().data_ptr()
            return cls(view, view.device, lambda: view) if is_alias else view

        return tree_map_only(torch.Tensor, guarded, result)
