"""What each release in tests/compat wrote still opens whole and gives right results. tests/install builds its C and
C++ examples."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import (
    aiter_codes,
    aiter_scales,
    assert_product,
    bf16_bits,
    blocked_scales,
    decode,
    from_bf16_bits,
    quantize_mxfp4,
    random_fp4,
)

import fp4jit

RELEASES = sorted(path.parent for path in (Path(__file__).parents[1] / "compat").glob("*/examples"))
SAVED_MODELS = [release / "model" for release in RELEASES if (release / "model").exists()]
assert RELEASES and SAVED_MODELS
NAMED_FIELDS = ("op", "a_dtype", "out_dtype", "b_layout", "b_scale_layout", "a_scale_layout", "rule")
LATER_FIELDS = ("activation", "gate_layout", "grouping", "experts", "topk")
SIZES = ("m", "n", "k", "l")
MANTISSA_BITS = {"bf16": 7, "fp16": 10, "fp32": 23}
INPUT_SCALE = 3 / 64  # that of the stored nvfp4 layer


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    """A copy, so that nothing can change the original."""
    return shutil.copytree(request.param, tmp_path / "release")


def cli(*arguments, **variables):
    command = [sys.executable, "-m", "fp4jit", *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def entries_of(database):
    entries = json.loads(database.read_text())["entries"]
    assert entries
    return entries


def problem_of(entry):
    return tuple(entry[field] for field in SIZES + NAMED_FIELDS) + tuple(map(entry.get, LATER_FIELDS))


def configs_of(entries):
    return {problem_of(entry): entry["config"] for entry in entries}


def activations(random, shape, op, rule):
    """Values that bf16 and fp16 hold, and what the op makes of them."""
    if op == "nvfp4":
        # NVFP4 holds these under INPUT_SCALE, and under no power of two.
        codes, scales = random_fp4(random, shape, "nvfp4")
        codes[..., ::8] |= 7
        values = decode(codes, scales, "nvfp4") * INPUT_SCALE
        return values, values
    values = from_bf16_bits(bf16_bits(random.standard_normal(shape).astype(np.float16)))
    return values, decode(*quantize_mxfp4(values, rule)) if op == "mxfp4" else values


def check_product(entry, random, folder, *flags, **variables):
    """Runs an entry's problem on random data. Returns the config that ran, and the messages."""
    m, n, k, batches = (entry[size] for size in SIZES)
    op, format = entry["op"], entry["op"][:5]
    arranged = {"plain": np.asarray, "aiter": aiter_scales, "blocked": blocked_scales}

    b = random_fp4(random, (batches, n, k), format)
    arrays = {
        "b": np.stack([aiter_codes(codes) for codes in b[0]]) if entry["b_layout"] == "aiter" else b[0],
        "b-scale": np.stack([arranged[entry["b_scale_layout"]](scales) for scales in b[1]]),
    }
    if entry["a_dtype"] == "fp4":
        a = random_fp4(random, (batches, m, k), format)
        arrays |= {"a": a[0], "a-scale": np.stack([arranged[entry["a_scale_layout"]](scales) for scales in a[1]])}
        multiplied = decode(*a, format)
    else:
        values, multiplied = activations(random, (batches, m, k), op, entry["rule"])
        arrays["a"] = bf16_bits(values) if entry["a_dtype"] == "bf16" else values.astype(np.float16)
        if op == "nvfp4":
            flags += (f"--a-global-scale={INPUT_SCALE}", f"--alpha={INPUT_SCALE}")

    for name, array in arrays.items():
        np.save(folder / name, array)
        flags += (f"--{name}={folder / name}.npy",)
    flags += tuple(f"--{field.replace('_', '-')}={entry[field]}" for field in NAMED_FIELDS)
    out = folder / "c.npy"
    out.unlink(missing_ok=True)
    done = cli("run", "--device=sim", f"--shape={m}x{n}x{k}x{batches}", "--out", out, "--json", *flags, **variables)

    got = from_bf16_bits(np.load(out)) if entry["out_dtype"] == "bf16" else np.load(out)
    bits = MANTISSA_BITS[entry["out_dtype"]]
    assert_product(got.reshape(batches, m, n), multiplied, decode(*b, format), mantissa_bits=bits)
    return json.loads(done.stdout)["config"], done.stderr


@pytest.mark.usefixtures("simulator_compiler")
def test_python_example(release):
    command = [sys.executable, release / "examples/example.py", release / "example.json"]
    assert "tuned, dispatched and right" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("name", ["tuned", "sm_90"])
def test_every_entry_of_a_database_counts(release, name):
    database = release / f"databases/{name}.json"
    entries = entries_of(database)
    cli("db", "check", database)
    done = cli("explain", "--shapes", database, "--db", database, "--arch", entries[0]["arch"], "--json")
    choices = json.loads(done.stdout)
    assert {(choice["origin"], choice["database"]) for choice in choices} == {("exact", str(database))}
    assert configs_of(choices) == configs_of(entries)

    cli("db", "merge", database, "--out", release / "rewritten.json")
    rewritten = {problem_of(entry): entry for entry in entries_of(release / "rewritten.json")}
    for entry in entries:
        assert entry.items() <= rewritten[problem_of(entry)].items()


@pytest.mark.usefixtures("simulator_compiler")
def test_tuned_variants_are_right(release, random, tmp_path):
    database = release / "databases/tuned.json"
    for entry in entries_of(database):
        assert check_product(entry, random, tmp_path, "--db", database) == (entry["config"], "")


@pytest.mark.usefixtures("simulator_compiler")
def test_a_bundle_counts_and_what_it_lacks_is_compiled_afresh(release, random, tmp_path):
    bundle, cache = release / "bundle", tmp_path / "cache"
    renewed = shutil.copytree(bundle, tmp_path / "renewed")
    cli("precompile", "--db", renewed, "--arch=gfx950", "--out", renewed)
    # A manifest's last line names the compiler, which makes no bundle stale.
    old, new = ((folder / "gfx950.manifest").read_text().splitlines()[:-1] for folder in (bundle, renewed))
    lacking = set(os.listdir(renewed / "code")) - set(os.listdir(bundle / "code"))

    for entry in entries_of(bundle / "gfx950.json"):
        config, messages = check_product(entry, random, tmp_path, "--db", bundle, FP4JIT_CACHE_DIR=str(cache))
        assert config == entry["config"]
        assert ("is stale" in messages) == (old != new)
        no_compiler = {"FP4JIT_NO_COMPILE": "1", "FP4JIT_CACHE_DIR": str(tmp_path / "empty")}
        assert check_product(entry, random, tmp_path, "--db", renewed, **no_compiler) == (entry["config"], "")
    assert any(cache.rglob("*.bin")) == bool(lacking)


@pytest.mark.usefixtures("simulator_compiler")
def test_every_line_of_a_miss_log_is_read(release, random, tmp_path):
    log = release / "misses.log"
    misses = [json.loads(line) for line in log.read_text().splitlines()]
    done = cli("explain", "--shapes", log, "--device=sim", "--json")
    choices = json.loads(done.stdout)
    assert misses and sorted(map(problem_of, choices)) == sorted(map(problem_of, misses))
    assert done.stderr == ""
    for choice in choices:
        check_product(choice, random, tmp_path)


def stored_weights(release):
    """Yields each stored tensor with its values, which come from the plain copy."""
    arrays = np.load(release / "weights.npz")
    for name, fields in json.loads((release / "weights.json").read_text()).items():
        plain = (arrays[f"{fields['format']} plain plain {part}"] for part in ("codes", "scales"))
        values = decode(*plain, fields["format"]) * fields["global_scale"]
        yield fp4jit.Fp4Tensor(arrays[f"{name} codes"], arrays[f"{name} scales"], **fields), values


@pytest.mark.usefixtures("simulator_compiler")
def test_repacked_weights(release, random):
    stored = list(stored_weights(release))
    assert stored
    for weights, values in stored:
        assert np.array_equal(fp4jit.dequantize(weights), values)
        assert np.array_equal(fp4jit.dequantize(fp4jit.repack(weights)), values)
        a = random.standard_normal((5, values.shape[1])).astype(np.float16)
        out = np.full((5, len(values)), np.nan, np.float32)
        fp4jit.gemm(a, weights, op=f"{weights.format}-w4a16", out=out)
        assert_product(out, a, values)


@pytest.mark.parametrize("op", ["mxfp4", "mxfp4-w4a16", "nvfp4", "nvfp4-w4a16"])
def test_linear_state(release, random, device, op):
    from torch_support import host, on, torch

    import fp4jit.torch

    state = pytest.importorskip("safetensors.torch").load_file(release / "linear.safetensors")
    state = {name: tensor for name, tensor in state.items() if name.startswith(f"{op}.")}
    weights = next(values for stored, values in stored_weights(release) if stored.format == op[:5])
    # The op, the rule and the scales must come from the state.
    layer = fp4jit.torch.Linear(*reversed(weights.shape), device=device, dtype=torch.float16)
    torch.nn.ModuleDict({op: layer}).load_state_dict(state)

    x, multiplied = activations(random, (7, weights.shape[1]), op, "rceil")
    got = layer(*on(device, x.astype(np.float16)))
    assert_product(host(got), multiplied, weights, bias=host(state[f"{op}.bias"]), mantissa_bits=10)


@pytest.mark.parametrize("folder", SAVED_MODELS, ids=lambda path: path.parent.name)
def test_a_saved_model(folder, device):
    pytest.importorskip("transformers")
    import torch

    import fp4jit.transformers

    model = fp4jit.transformers.from_pretrained(folder, max_tokens=0).to(device)
    with torch.no_grad():
        logits = model(torch.arange(8, device=device)[None]).logits.float().cpu().numpy()
    want = np.load(folder / "logits.npy")
    assert np.linalg.norm(logits - want) < 0.01 * np.linalg.norm(want)
