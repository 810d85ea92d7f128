"""tools/bench/beside_aiter.py against a stand-in for aiter, and tiny_model.py. On a GPU, the former is timed."""

import ast
import importlib
import os
import sys
from pathlib import Path

import pytest
from torch_support import torch

pytest.importorskip("triton")
BENCH, STAND_INS = Path(__file__).parents[2] / "tools/bench", Path(__file__).with_name("stand_ins")
sys.path.insert(0, str(BENCH))

import beside_aiter  # noqa: E402
from figures import Figure, Problem, Row, load_run  # noqa: E402
from moe_suite import layer_of  # noqa: E402
from peers import AITER_GEMM, CORRECT, aiter_turns, timing  # noqa: E402
from peers.crew import Heat  # noqa: E402
from peers.moe import AITER_MOE, LayerHeat  # noqa: E402

DEVICE = "sim" if not torch.cuda.is_available() else "hip:0" if torch.version.hip else "cuda:0"
PRODUCT, LAYER = Problem("mxfp4", 4, 64, 256), layer_of("4x2x256x256", 3, "mxfp4")


@pytest.fixture
def stand_in(monkeypatch):
    """Gives what imports its modules. Child processes find them too."""
    monkeypatch.syspath_prepend(STAND_INS)
    yield importlib.import_module
    for name in list(sys.modules):
        if name.partition(".")[0] == "aiter" or name in ("peers.aiter_gemm", "peers.moe.aiter_layer"):
            del sys.modules[name]


def run_main(monkeypatch, options):
    monkeypatch.setattr(sys, "argv", ["beside_aiter.py", f"--device={DEVICE}", *options.split()])
    return beside_aiter.main()


def figure_of(name, problem):
    heat = (LayerHeat if name == AITER_MOE else Heat)(problem, [name], timed=False)
    return [report.figure for report in aiter_turns.reports(heat)][-1]


@pytest.mark.usefixtures("stand_in", "device")
@pytest.mark.parametrize(
    ("options", "notes"),
    [
        ("--shape 4x64x256 --moe 3x256x256", ["dynamic_mxfp4_quant", "MXFP4 activations"]),
        ("--moe 3x192x64 --op mxfp4-w4a8 --activation gpt-oss", ["MXFP8 activations"]),
    ],
    ids=["mxfp4", "padded, with biases"],
)
def test_both_sides_pass_the_check(monkeypatch, tmp_path, capsys, options, notes):
    assert run_main(monkeypatch, f"{options} --experts 4 --topk 2 --json {tmp_path}/run.json") == 0
    printed = capsys.readouterr().out
    for row, note in zip(load_run(tmp_path / "run.json").rows, notes, strict=True):
        (theirs,) = row.peers.values()
        assert note in theirs.note and beside_aiter.row_text(row) in printed
        for figure in (row.ours, theirs):
            assert figure.us is None and figure.note.startswith(CORRECT) if DEVICE == "sim" else figure.us > 0


@pytest.mark.usefixtures("simulator_compiler")
def test_a_wrong_layer_and_a_product_that_is_not_written_fail(stand_in, monkeypatch):
    layer = stand_in("peers.moe.aiter_layer")
    right = layer.fused_moe
    monkeypatch.setattr(layer, "fused_moe", lambda *operands, **options: 1.05 * right(*operands, **options))
    assert "wrong result" in figure_of(AITER_MOE, LAYER).note
    monkeypatch.setattr(stand_in("peers.aiter_gemm"), "gemm_afp4wfp4", lambda *_: None)
    assert "wrong result" in figure_of(AITER_GEMM, PRODUCT).note


@pytest.mark.usefixtures("simulator_compiler")
def test_a_layer_that_aiter_does_not_quantise_is_named_so(stand_in, monkeypatch):
    monkeypatch.setenv("AITER_BF16_FP8_MOE_BOUND", "256")
    assert figure_of(AITER_MOE, layer_of("4x2x256x256", 3, "mxfp4-w4a8")).note == CORRECT + "16-bit activations"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.usefixtures("device")
def test_a_crash_or_a_missing_module_costs_its_own_figure_and_leaves_no_compiler(monkeypatch, tmp_path, capsys):
    (tmp_path / "aiter/ops/triton").mkdir(parents=True)
    (tmp_path / "aiter/__init__.py").touch()
    (tmp_path / "aiter/ops/triton/gemm_afp4wfp4.py").write_text(
        f"import os, subprocess\nwith open('{tmp_path}/pid', 'w') as file:\n"
        "    file.write(str(subprocess.Popen(['sleep', '60']).pid))\nos._exit(3)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert run_main(monkeypatch, "--shape 4x64x256 --moe 3x256x256 --experts 4 --topk 2") == 1
    product, layer = capsys.readouterr().out.splitlines()[-2:]
    assert "gemm_afp4wfp4: its process ended with status 3" in product
    assert "fused_moe: ImportError: cannot import name 'ActivationType'" in layer
    assert product.count("failed") == layer.count("failed") == 1
    assert not is_running((tmp_path / "pid").read_text())


def test_a_timed_row_gives_our_speed_up():
    row = Row(PRODUCT, ours=Figure(4, "direct", "exact"), peers={AITER_GEMM: Figure(5, "plain")})
    assert (
        beside_aiter.row_text(row) == "| mxfp4 4x64x256 | 4.00 | 5.00 | 1.25 | direct (exact) | gemm_afp4wfp4: plain |"
    )


def test_on_an_amd_card_small_weights_rotate_through_four_infinity_caches(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    weights = torch.empty(2880, 512 * 17 // 32, dtype=torch.uint8, device="meta")
    assert len(timing.rotation([weights])) == 2**30 // weights.nbytes + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "give --shape or --moe"),
        ("--shape 4x64x48", "multiple of 32"),
        ("--shape 4x64x64 --op mxfp4-w4a8", "needs --op mxfp4"),
        ("--moe 3x64x64", "--experts and --topk"),
        ("--moe 3x64x64 --experts 2 --topk 3", "only 2"),
        ("--shape 4x64x64 --db /nowhere/tuned.json", "does not exist"),
    ],
)
def test_bad_options_are_refused(monkeypatch, capsys, options, cause):
    assert run_main(monkeypatch, options) == 1 and cause in capsys.readouterr().err


def parameters(file):
    """Each function's names and whether they have defaults."""
    functions = [node for node in ast.parse(file.read_text()).body if isinstance(node, ast.FunctionDef)]
    return {
        f.name: [(a.arg, place >= len(f.args.args) - len(f.args.defaults)) for place, a in enumerate(f.args.args)]
        for f in functions
    }


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("fused_moe", "fused_moe"),
        ("ops/shuffle", "ops/shuffle"),
        ("utility/fp4_utils", "utility/fp4_utils"),
        ("ops/triton/quant", "ops/triton/quant/quant"),
        ("ops/triton/gemm_afp4wfp4", "ops/triton/gemm/basic/gemm_afp4wfp4"),
    ],
)
def test_aiter_takes_every_call_that_the_stand_in_takes(module, source):
    if "FP4JIT_AITER_DIR" not in os.environ:
        pytest.skip("FP4JIT_AITER_DIR is not set")
    file = Path(os.environ["FP4JIT_AITER_DIR"], f"aiter/{source}.py")
    if not file.exists():
        pytest.skip(f"there is no {file}")
    real = parameters(file)
    for name, taken in parameters(STAND_INS / f"aiter/{module}.py").items():
        assert real[name][: len(taken)] == taken and all(optional for _, optional in real[name][len(taken) :])


@pytest.mark.usefixtures("simulator_compiler")
@pytest.mark.parametrize("model", ["gpt-oss-20b", "llama-3-8b"])
def test_a_tiny_model_fails_its_check_under_other_weights(monkeypatch, tmp_path, model):
    pytest.importorskip("transformers")
    tiny_model = importlib.import_module("tiny_model")
    assert "are correct" in tiny_model.check(model, tmp_path)
    right = tiny_model.widened
    monkeypatch.setattr(tiny_model, "widened", lambda codes, scales: right(codes ^ 1, scales))
    with pytest.raises(ValueError, match="wrong result"):
        tiny_model.check(model, tmp_path)
