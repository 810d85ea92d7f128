"""Records what a release's users have, in a folder named after it. Every later release is tested against that folder.

    PYTHONPATH=RELEASE/build/python python tests/compat/write.py RELEASE

RELEASE is a checkout of the release, built with FP4JIT_BUILD_PYTHON. This needs PyTorch and transformers, and no GPU.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

import fp4jit
import fp4jit.torch

# Every op, type of A and layout is among these. The first two are bundled as well.
PROBLEMS = [
    "--op mxfp4 --shape 16x64x512 --rule rceil",
    "--op nvfp4-w4a16 --shape 3x48x256 --a-dtype fp16 --out-dtype fp32 --b-layout plain --scale-layout blocked",
    "--op mxfp4 --shape 40x128x256 --a-dtype fp4 --out-dtype fp32",
    "--op mxfp4-w4a16 --shape 1x70x1024 --b-layout plain --scale-layout plain",
    "--op nvfp4 --shape 5x32x256x2",
    "--op nvfp4 --shape 33x64x128 --a-dtype fp16",
]
FORMATS = ("mxfp4", "nvfp4")
OPS = ("mxfp4", "mxfp4-w4a16", "nvfp4", "nvfp4-w4a16")
N, K = 48, 192
INPUT_SCALE = 3 / 64


def run(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "fp4jit", *arguments], check=True)


def write_databases(release: Path, folder: Path) -> None:
    tuned = folder / "databases/tuned.json"
    tuned.parent.mkdir()
    for count, problem in enumerate(PROBLEMS, 1):
        run("tune", *problem.split(), "--device=sim", "--budget=20", "--db", tuned)
        if count == 2:
            run("precompile", "--db", tuned, "--arch=gfx950", "--out", folder / "bundle")
    # Measured entries need a GPU, so they come from those that the release shipped.
    run("db", "merge", release / "tuning_db/sm_90.json", "--out", folder / "databases/sm_90.json")
    for lock in folder.rglob("*.lock"):
        lock.unlink()


def write_miss_log(weights: dict[str, fp4jit.Fp4Tensor], folder: Path) -> None:
    fp4jit.configure(simulator=True, miss_log=folder / "misses.log")
    for m, op in enumerate(OPS, 2):
        scale = INPUT_SCALE if op == "nvfp4" else None
        fp4jit.gemm(np.ones((m, K), np.float16), fp4jit.repack(weights[op[:5]]), op=op, a_global_scale=scale)
    fp4jit.configure(miss_log="")


def write_weights(weights: dict[str, fp4jit.Fp4Tensor], folder: Path) -> None:
    """Each tensor is named by its format and the layouts that were asked for, and keeps those that it was given."""
    arrays: dict[str, Any] = {}
    fields: dict[str, dict[str, str | float]] = {}
    for format, (layout, scale_layout) in itertools.product(
        FORMATS, [("plain", "plain"), ("native", "native"), ("plain", "blocked")]
    ):
        name = f"{format} {layout} {scale_layout}"
        packed = fp4jit.repack(weights[format], layout=layout, scale_layout=scale_layout)
        arrays |= {f"{name} codes": packed.codes, f"{name} scales": packed.scales}
        fields[name] = {"format": format, "layout": packed.layout, "scale_layout": packed.scale_layout}
        fields[name] |= {"global_scale": float(packed.global_scale)}
    np.savez_compressed(folder / "weights.npz", **arrays)
    (folder / "weights.json").write_text(json.dumps(fields, indent=2) + "\n")


def write_linear_state(weights: dict[str, fp4jit.Fp4Tensor], folder: Path) -> None:
    model = torch.nn.ModuleDict()
    for op in OPS:
        plain = weights[op[:5]]
        codes, scales = torch.from_numpy(plain.codes), torch.from_numpy(plain.scales)
        model[op] = fp4jit.torch.Linear.from_weight(
            fp4jit.Fp4Tensor(codes, scales, format=plain.format, global_scale=plain.global_scale),
            bias=torch.randn(N, dtype=torch.float16),
            op=op,
            rule="rceil" if op == "mxfp4" else None,
            input_scale=INPUT_SCALE if op == "nvfp4" else None,
        )
    safetensors.torch.save_file(model.state_dict(), folder / "linear.safetensors")


def write_saved_model(folder: Path) -> None:
    """With dense layers and experts, and beside it the logits of the tokens 0 to 7."""
    sizes = {"hidden_size": 64, "moe_intermediate_size": 64, "head_dim": 32, "vocab_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts": 2, "num_experts_per_tok": 2}
    config = transformers.Qwen3MoeConfig(initializer_range=0.1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    fp4jit.torch.swap_linears(model, op="nvfp4-w4a16")
    model.save_pretrained(folder / "model")
    with torch.no_grad():
        np.save(folder / "model/logits.npy", model(torch.arange(8)[None]).logits.float().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    release = parser.parse_args().release.resolve()
    folder = Path(__file__).parent / fp4jit.__version__
    if not Path(fp4jit.__file__).resolve().is_relative_to(release):
        parser.error(f"fp4jit was imported from {fp4jit.__file__}; name the build of {release} in PYTHONPATH")
    if folder.exists():
        parser.error(f"{folder} exists, and a release's files never change; give the new release a version of its own")

    shutil.copytree(release / "docs/examples", folder / "examples")
    shutil.copytree(release / "src/include", folder / "include", ignore=shutil.ignore_patterns("*.hpp"))
    torch.manual_seed(0)
    values = np.random.default_rng(0).standard_normal((N, K), np.float32)
    weights = {
        "mxfp4": fp4jit.quantize(values),
        "nvfp4": fp4jit.quantize(values, format="nvfp4", global_scale=1 / 256),
    }
    write_weights(weights, folder)
    write_linear_state(weights, folder)
    write_miss_log(weights, folder)
    write_saved_model(folder)
    write_databases(release, folder)


if __name__ == "__main__":
    main()
