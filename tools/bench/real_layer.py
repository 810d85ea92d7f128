"""The products of one decoder layer of a language model, with the inputs that a text gives them."""

import dataclasses
import pickle
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor


@dataclass
class Product:
    """In bf16. Projections that share their input are one product, as engines fuse them."""

    name: str
    a: Tensor
    b: Tensor


@dataclass
class RealLayer:
    source: str
    products: list[Product]
    sampled: bool = False  # whether rows of the weights were left out


def weight_of(module: torch.nn.Module) -> Tensor | None:
    """[N, K], if the module is a projection."""
    if isinstance(module, torch.nn.Linear):
        return module.weight
    return module.get_parameter("weight").T if type(module).__name__ == "Conv1D" else None  # as in GPT-2


def decoder_layers(model: torch.nn.Module, count: int) -> torch.nn.ModuleList:
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise ValueError(f"the model has no list of its {count} decoder layers; choose one like Llama or GPT-2")


def recorded_products(model: torch.nn.Module, layer: torch.nn.Module, ids: Tensor) -> list[Product]:
    calls: list[tuple[torch.nn.Module, Tensor]] = []
    names = {module: name for name, module in layer.named_modules() if weight_of(module) is not None}
    hooks = [
        module.register_forward_pre_hook(lambda called, inputs: calls.append((called, inputs[0]))) for module in names
    ]
    with torch.no_grad():
        model(ids[None])
    for hook in hooks:
        hook.remove()
    products = []
    for a in {id(a): a for _, a in calls}.values():
        sharing = [module for module, own in calls if own is a]
        b = torch.cat([weight.detach() for weight in map(weight_of, sharing) if weight is not None])
        name = " + ".join(names[module] for module in sharing)
        products.append(Product(name, a.flatten(0, -2).bfloat16().contiguous(), b.bfloat16().contiguous()))
    if not products:
        raise ValueError("the decoder layer called no linear module; choose a model that is not quantised")
    return products


def capture(name: str, text: str, tokens: int, index: int | None) -> RealLayer:
    """Runs the model on the CPU. Without an `index`, it takes the middle layer."""
    import transformers  # measuring from a file does without it

    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[0]
    if len(ids) < tokens:
        raise ValueError(f"the text has {len(ids)} tokens, not {tokens}; give a longer --text, or fewer --tokens")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    count = model.config.num_hidden_layers
    index = count // 2 if index is None else index
    if not 0 <= index < count:
        raise ValueError(f"--layer is {index}; {name} has the layers 0 to {count - 1}")
    if tokens > (most := getattr(model.config, "max_position_embeddings", tokens)):
        raise ValueError(f"--tokens is {tokens}; {name} takes at most {most}")
    products = recorded_products(model, decoder_layers(model, count)[index], ids[:tokens])
    return RealLayer(f"layer {index} of {name}", products)


def cut(layer: RealLayer, tokens: int, rows: int | None) -> RealLayer:
    """Keeps the first tokens, and evenly spaced rows of each product's weights."""
    products = []
    for product in layer.products:
        if len(product.a) < tokens:
            raise ValueError(f"{product.name} has inputs for {len(product.a)} tokens; ask for no more --tokens")
        count = min(rows or len(product.b), len(product.b))
        b = product.b[torch.arange(count) * len(product.b) // count]
        products.append(Product(product.name, product.a[:tokens].clone(), b))
    sampled = any(len(kept.b) < len(whole.b) for kept, whole in zip(products, layer.products, strict=True))
    return RealLayer(layer.source, products, layer.sampled or sampled)


def save(layer: RealLayer, path: Path) -> None:
    with path.open("wb") as file:
        torch.save(dataclasses.asdict(layer), file)


def load(path: Path) -> RealLayer:
    with path.open("rb") as file:
        try:
            saved = torch.load(file, weights_only=True)
            return RealLayer(saved["source"], [Product(**product) for product in saved["products"]], saved["sampled"])
        except (pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError, TypeError) as error:
            raise ValueError(f"{path} is not a file that --save wrote ({type(error).__name__})") from error
