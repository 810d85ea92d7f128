#!/usr/bin/env python3
"""Prints each op's error on one decoder layer's real weights and inputs, from a language model.

It needs the fp4jit package and PyTorch, and transformers unless the layer comes from a file. The weights are rounded
to nearest, without calibration. Static and global scales are fitted to the very inputs that they then quantise.

    accuracy.py --model HuggingFaceTB/SmolLM2-135M-Instruct
    accuracy.py --rows 192 --save layer.pt
    accuracy.py --load layer.pt
"""

import argparse
import dataclasses
import re
import statistics
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import real_layer
import torch
from peers.rounding import fp8_codes, rounded_to_mxfp8
from real_layer import Product, RealLayer
from report import table_head, table_line
from torch import Tensor

import fp4jit

Keywords = dict[str, Any]
OPS: list[Keywords] = [
    {"op": "mxfp4-w4a16"},
    {"op": "nvfp4-w4a16"},
    *({"op": "mxfp4-w4a8", "rule": rule} for rule in ("token", "static", "rceil", "floor")),
    *({"op": "mxfp4", "accumulate": accumulate} for accumulate in ("exact", "fast")),
    {"op": "nvfp4"},
]
COLUMNS = ["in all", "from A", "the kernel's own"]
LEGEND = """\
- In all: against the product of the unquantised operands.
- From A: against the product of unquantised activations and quantised weights.
- The kernel's own: against the product of the quantised operands."""


@dataclass
class Errors:
    variant: str
    in_all: float
    from_a: float
    own: float


def name_of(keywords: Keywords) -> str:
    return ", ".join(keywords.values())


def values_of(x: fp4jit.Fp4Tensor) -> Tensor:
    """In float64, so that the global scale rounds nothing."""
    unscaled: Tensor = fp4jit.dequantize(dataclasses.replace(x, global_scale=1.0))
    return unscaled.double() * x.global_scale


def quantised(a: Tensor, op: str, rule: str | None) -> tuple[Tensor, float | None]:
    """The values that the op makes of `a`, in float64, and the `a_global_scale` that it needs for them."""
    if op.endswith("w4a16"):
        return a.double(), None
    if op == "mxfp4":
        return values_of(fp4jit.quantize(a)), None
    if op == "nvfp4":
        packed = fp4jit.quantize(a, format="nvfp4", rule="vllm")
        return values_of(packed), packed.global_scale
    if rule == "token":
        codes, scales = fp8_codes(a, a.abs().amax(-1, keepdim=True))
        return codes.double() * scales, None
    if rule == "static":
        codes, scale = fp8_codes(a, a.abs().amax())
        return codes.double() * scale, float(scale)
    return rounded_to_mxfp8(a, clipping=rule == "floor").double(), None


def errors_of(product: Product, keywords: Keywords, device: str, repeats: int) -> Errors:
    a, b = (operand.to(device).repeat(repeats, 1) for operand in (product.a, product.b))
    packed = fp4jit.quantize(b, format=keywords["op"].partition("-")[0])
    weights, quantised_b = fp4jit.repack(packed), values_of(packed)
    quantised_a, scale = quantised(a, keywords["op"], keywords.get("rule"))
    out = torch.full((len(a), len(b)), torch.nan, dtype=torch.float32, device=device)
    fp4jit.gemm(a, weights, out=out, out_dtype=out.dtype, a_global_scale=scale, **keywords)

    def error(left: Tensor, right: Tensor) -> float:
        reference = left.double() @ right.double().T
        return float((out - reference).norm() / reference.norm())

    variant = fp4jit.explain(a, weights, out_dtype=out.dtype, **keywords).config
    return Errors(variant, error(a, b), error(a, quantised_b), error(quantised_a, quantised_b))


def error_cells(results: list[Errors]) -> list[str]:
    in_all, from_a = statistics.mean(r.in_all for r in results), statistics.mean(r.from_a for r in results)
    return [f"{in_all:.2%}", f"{from_a:.2%}", f"{torch.tensor([r.own for r in results]).max():.1e}"]


def measure(layer: RealLayer, device: str, repeats: int) -> bool:
    """Prints the tables, and says whether every op ran."""
    where = "in the gfx950 simulator" if device == "cpu" else f"on an {torch.cuda.get_device_name(device)}"
    print(f"Relative errors in norm of fp32 results, {where}, for {layer.source}. References are in float64.")
    if layer.sampled:
        print("Of each product's weights, evenly spaced rows were kept.")
    if repeats > 1:
        print(f"Tokens and rows are repeated {repeats} times.")
    print("", LEGEND, "", *table_head(["op", "product", "M x N x K", "variant"], COLUMNS), sep="\n")
    summary, whole = [], True
    for keywords in OPS:
        name, results = name_of(keywords), []
        for product in layer.products:
            shape = f"{repeats * len(product.a)}x{repeats * len(product.b)}x{product.a.shape[1]}"
            try:
                results.append(errors_of(product, keywords, device, repeats))
                cells = [f"`{results[-1].variant}`", *error_cells(results[-1:])]
            except Exception:
                traceback.print_exc()
                cells, whole = ["", *["failed"] * len(COLUMNS)], False
            print(table_line([name, product.name, shape, *cells]), flush=True)
        complete = len(results) == len(layer.products)
        summary.append(table_line([name, *(error_cells(results) if complete else ["failed"] * len(COLUMNS))]))
    print(f"\nOver the {len(layer.products)} products: two means, and the worst of the kernel's own.\n")
    print(*table_head(["op"], COLUMNS), *summary, sep="\n")
    return whole


def torch_device(name: str) -> str:
    if name == "sim":
        fp4jit.configure(simulator=True)
        return "cpu"
    if not (found := re.fullmatch(r"cuda:(\d+)", name)) or int(found[1]) >= torch.cuda.device_count():
        raise ValueError(
            f"--device is {name}; expected sim, or cuda:N for one of {torch.cuda.device_count()} GPUs here"
        )
    return name


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder; default: %(default)s"
    )
    source.add_argument("--load", type=Path, metavar="FILE", help="take the layer that --save wrote")
    parser.add_argument("--save", type=Path, metavar="FILE", help="measure nothing: save the layer")
    parser.add_argument("--layer", type=int, help="default: the middle one")
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: accuracy_text.txt")
    parser.add_argument("--tokens", type=int, default=512, help="default: 512")
    parser.add_argument("--rows", type=int, help="keep so many evenly spaced rows of each product's weights")
    parser.add_argument(
        "--repeat", type=int, default=1, help="repeat tokens and rows, to get the variants of large products"
    )
    parser.add_argument("--device", default="cuda:0", help="or sim; default: cuda:0")
    options = parser.parse_args()
    if any(count is not None and count < 1 for count in (options.tokens, options.rows, options.repeat)):
        parser.error("--tokens, --rows and --repeat must be positive")
    if options.load and (options.text or options.layer is not None):
        parser.error("--text and --layer need a model, and --load takes a layer as it was saved")
    return options


def chosen_layer(options: argparse.Namespace) -> RealLayer:
    if options.load:
        layer = real_layer.load(options.load)
    else:
        text = (options.text or Path(__file__).with_name("accuracy_text.txt")).read_text(encoding="utf-8")
        layer = real_layer.capture(options.model, text, options.tokens, options.layer)
    return real_layer.cut(layer, options.tokens, options.rows)


def main() -> int:
    options = parse_options()
    try:
        if options.save:
            real_layer.save(chosen_layer(options), options.save)
            return 0
        device = torch_device(options.device)
        return 0 if measure(chosen_layer(options), device, options.repeat) else 1
    except (OSError, ValueError, ImportError) as error:
        print(f"accuracy.py: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
