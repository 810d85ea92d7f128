"""What a run of vLLM is held to."""

import json
import subprocess
import sys

import numpy as np
import torch
from moe_reference import Layer, assert_close, through_nvfp4
from reference import decode, from_bf16_bits, quantize_mxfp4, through_fp8
from safetensors.torch import load_file

BLOCK = "model.layers.0."
EXPERTS = BLOCK + "mlp.experts"
FUSED = {
    "self_attn.qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.o_proj": ("self_attn.o_proj",),
    "mlp.gate_up_proj": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down_proj": ("mlp.down_proj",),
}
NOT_OF_THE_PROBLEM = ("schema_version", "config", "origin", "reason")


def assert_logits(got, want, tolerance=0.01, *, ties=0):
    """Where a router's logits tie in bf16, either expert is right, so the `ties` worst tokens are passed over."""
    got = got.numpy()
    kept = np.argsort(np.linalg.norm(got - want, axis=1))[: len(want) - ties]
    assert np.isfinite(got).all()
    assert_close(got[kept], want[kept], tolerance)


def stored_logits(folder):
    return np.load(folder / "logits.npy")[0]


def recorded_cases(folder):
    """For each dense layer of the first block, its probe and what the exporter got."""
    recorded = {
        key.removeprefix(BLOCK): from_bf16_bits(bits) for key, bits in np.load(folder / "layer0_io.npz").items()
    }
    return {
        name: (
            (BLOCK + name, torch.from_numpy(recorded[parts[0] + ".input"]).bfloat16()),
            np.concatenate([recorded[part + ".output"] for part in parts], 1),
        )
        for name, parts in FUSED.items()
        if parts[0] + ".input" in recorded
    }


class Stored:
    """A checkpoint's matrices, read without fp4jit."""

    def __init__(self, folder, op):
        self.tensors, self.op, self.format = load_file(folder / "model.safetensors"), op, op[:5]
        self.random = torch.Generator().manual_seed(1)

    def bytes(self, name):
        codes = self.tensors.get(name + ".weight_packed", self.tensors.get(name + ".weight"))
        return codes.view(torch.uint8).numpy(), self.tensors[name + ".weight_scale"].view(torch.uint8).numpy()

    def factor(self, name, kind):
        if (divisor := self.tensors.get(f"{name}.{kind}_global_scale")) is not None:
            return 1 / divisor.item()
        keys = [f"{name}.{kind}_scale_2"] + [f"{name}.input_scale"] * (kind == "input")
        return next((self.tensors[key].item() for key in keys if key in self.tensors), 1.0)

    def values(self, name):
        return decode(*self.bytes(name), self.format) * self.factor(name, "weight")

    def dense_case(self, name, rule=None):
        parts = [BLOCK + part for part in FUSED[name]]
        weight = np.concatenate([self.values(part) for part in parts])
        x = torch.randn(16, weight.shape[1], generator=self.random).bfloat16()
        taken = x.double().numpy()
        input_scale = max(self.factor(part, "input") for part in parts)
        if self.op == "nvfp4":
            taken = through_nvfp4(taken, input_scale)
        elif self.op == "mxfp4-w4a8":
            taken = through_fp8(taken, rule, input_scale)
        elif self.op == "mxfp4":
            taken = decode(*quantize_mxfp4(taken))
        return (BLOCK + name, x), taken @ weight.T

    def experts_case(self, rule=None, **options):
        gate, up, down = ([f"{EXPERTS}.{e}.{kind}_proj" for e in range(4)] for kind in ("gate", "up", "down"))

        def stacked(*kinds):
            experts = [[self.bytes(name) for name in names] for names in zip(*kinds, strict=True)]
            return tuple(np.stack([np.concatenate([part[i] for part in parts]) for parts in experts]) for i in (0, 1))

        def factors(names, kind):
            return np.array([self.factor(name, kind) for name in names])

        options |= {
            "w13_global": np.stack([factors(gate, "weight"), factors(up, "weight")], 1),
            "w2_global": factors(down, "weight"),
            "x_global": factors(gate + up, "input").max(),
            "mid_global": factors(down, "input").max(),
        }
        x = torch.randn(16, 128, generator=self.random).bfloat16()
        weights, ids = torch.rand(16, 4, generator=self.random).topk(2)
        layer = Layer(stacked(gate, up), stacked(down), self.format, options)
        want = layer(x.double().numpy(), ids.numpy(), weights.numpy(), op=self.op, rule=rule)
        return (EXPERTS + ".routed_experts", x, weights, ids.int()), want


def probes_of(cases):
    return {name: probe for name, (probe, _) in cases.items()}


def assert_cases(found, cases, tolerance):
    """Ranks' parts of a layer of experts add up."""
    assert cases
    for name, (_, want) in cases.items():
        assert_close(sum(rank.outputs[name].double() for rank in found.ranks).numpy(), want, tolerance)


def command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "fp4jit", *map(str, arguments)], text=True)


def problems(records, tokens=16):
    chosen = (record for record in records if record["m"] == tokens)
    return {frozenset(item for item in record.items() if item[0] not in NOT_OF_THE_PROBLEM) for record in chosen}


def assert_ran(found, folder, ops, *flags):
    """fp4jit ran `ops`, once for each layer and step, and on just the problems that the command line foretells."""
    for rank in found.ranks:
        experts = sum(name.endswith("routed_experts") for name in rank.ops)
        assert set(rank.ops.values()) == set(ops)
        assert (rank.calls.get("gemm", 0), rank.calls.get("moe", 0)) == (3 * (len(rank.ops) - experts), 3 * experts)
        assert not any(rank.parameters[name].numel() for name in rank.parameters if is_fp4_parameter(name, rank.ops))
    assert_foretold(found, folder, *flags)


def assert_foretold(found, folder, *flags):
    arguments = ["--device", "sim", "--model", folder, "--engine", "vllm", "--m", "16", *flags]
    foretold = json.loads(command("explain", "--json", *arguments))
    products = [product for record in foretold for product in record.get("products", [record])]
    for rank in found.ranks:
        assert problems(rank.misses) == problems(products)


def is_fp4_parameter(name, layers):
    owner, _, leaf = name.rpartition(".")
    return owner in layers and not leaf.endswith("bias")
