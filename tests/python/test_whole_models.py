"""After a warm-up nothing compiles, after tuning nothing is a miss, and the bundle needs no compiler."""

import json
import os
import subprocess
import sys

import pytest
from exporters import Export
from torch_support import torch

from fp4jit.torch import Linear, MoE, tune, warm_up

# A process of its own holds no kernels of other tests.
START = """
import sys, torch, fp4jit, fp4jit.torch, fp4jit.transformers
fp4jit.configure(simulator=not torch.cuda.is_available())
torch.set_grad_enabled(False)
def run(model, *lengths):
    for length in lengths:
        assert model(torch.arange(length, device=model.device)[None]).logits.isfinite().all()
"""


def run(script, *arguments, **environment):
    command = [sys.executable, "-c", START + script, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_loaded_model_compiles_nothing(random, device, tmp_path):
    script = """
model = fp4jit.transformers.from_pretrained(sys.argv[1], max_tokens=20)
fp4jit.configure(no_compile=True, cache_dir=sys.argv[2])
run(model, 1, 2, 5, 9, 20)
"""
    run(script, Export(random, tmp_path, "qwen3_moe", "quark").save(), tmp_path / "empty")


def test_a_tuned_model_logs_no_miss_and_runs_from_its_bundle(random, device, tmp_path):
    folder, db, log = Export(random, tmp_path, "qwen3_moe", "modelopt").save(), tmp_path / "db.json", tmp_path / "log"
    script = """
model = fp4jit.transformers.from_pretrained(sys.argv[1], max_tokens=0)
assert len(fp4jit.torch.tune(model, db=sys.argv[2], tokens=[1, 6], seconds=0.1)) == 4
"""
    run(script, folder, db)
    arch = json.loads(db.read_text())["entries"][0]["arch"]
    command = ["precompile", "--db", db, "--arch", arch, "--out", tmp_path / "bundle"]
    subprocess.run([sys.executable, "-m", "fp4jit", *command], check=True)
    script = """
import os
model = fp4jit.transformers.from_pretrained(sys.argv[1], max_tokens=64)
run(model, 1, 6)
assert not os.path.exists(os.environ["FP4JIT_MISS_LOG"])
run(model, 3)
"""
    environment = {"FP4JIT_DB": str(tmp_path / "bundle"), "FP4JIT_CACHE_DIR": str(tmp_path / "empty")}
    run(script, folder, FP4JIT_NO_COMPILE="1", FP4JIT_MISS_LOG=str(log), **environment)
    assert [json.loads(line)["m"] for line in log.read_text().splitlines()] == [3, 3, 3]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: warm_up(torch.nn.Linear(32, 32)), "no layer of fp4jit's"),
        (lambda: warm_up(Linear(32, 32), max_tokens=0), "max_tokens is 0"),
        (lambda: warm_up(torch.nn.Sequential(Linear(32, 32, device="meta"))), "0 is on the meta device"),
        (lambda: warm_up(torch.nn.ModuleDict({"experts": MoE(2, 32, 32)})), "experts has no topk"),
        (lambda: tune(Linear(32, 32), tokens=[1, 2.5]), "tokens is 2.5"),
        (lambda: tune(Linear(32, 32), tokens=[]), "tokens is empty"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
