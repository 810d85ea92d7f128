"""The parts of tools/bench/moe.py that need no GPU."""

import importlib
import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))

import moe
import moe_suite
import suite
from figures import Figure, Problem, Row, Run, load_run, save_run
from moe_report import row_text, summary_text
from peers import crew, processes
from peers.moe import INDEXED, tiling_name

H100 = "NVIDIA H100 80GB HBM3"
H100_CACHE = 50 << 20


@pytest.fixture
def cases():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    return importlib.import_module("peers.moe.case")


def run_of(card, *rows):
    run = Run(card, list(rows))
    suite.add_separate_runs(run, "separate_moe_runs.json")
    return run


def test_the_separate_runs_cover_the_20_problems():
    layers = [moe_suite.layer_of(model, tokens) for model in moe_suite.BENCHMARK_MODELS for tokens in moe_suite.TOKENS]
    run = run_of(H100, *map(Row, layers))
    assert len(set(layers)) == 20
    assert {name for other in run.separate for name in other.us} == set(map(str, layers))
    assert all(0 < row.table_floor_us < row.table_peer_us for row in run.rows)


@pytest.mark.parametrize(
    ("card", "cells"),
    [
        (H100, "132.80* | 1.21 | 200.00 | 192.60 (matmul_ogs) | 1.20"),
        ("NVIDIA H200", "140.00 | 1.15 | 200.00 |  | 1.25"),
    ],
)
def test_separate_figures_count_on_their_own_card_alone(card, cells):
    layer = moe_suite.layer_of("gpt-oss-20b", 128)
    run = run_of(card, Row(layer, ours=Figure(160.5, "", "exact"), floor_us=140, peers={INDEXED: Figure(200)}))
    assert row_text(run.rows[0]) == f"| gpt-oss-20b | mxfp4-w4a16 | 128 | exact | 160.50 | {cells} |"
    assert "| 128 | 266.10 | 192.60 | 202.00 | 643.40 | 132.80 |" in summary_text(run)


def test_a_layer_without_peers_has_no_speed_up():
    run = run_of(H100, Row(moe_suite.layer_of("mixtral-8x7b", 4), ours=Figure(100)))
    assert row_text(run.rows[0]).endswith("| 100.00 |  |  |  |  |")
    assert summary_text(run) == "\n- There is no speed-up, since no peer has a time on this model of card."


@pytest.mark.parametrize(
    ("model", "tokens", "copies", "widened", "calls"),
    [("deepseek-r1-tp8", 1, 9, 3, 64), ("gpt-oss-20b", 8192, 2, 2, 8), ("8x1x1024x1024", 1, 126, 34, 126)],
)
def test_a_graph_reads_four_caches_of_weights_between_two_uses(model, tokens, copies, widened, calls):
    layer = moe_suite.layer_of(model, tokens)
    assert moe_suite.weight_copies(layer, H100_CACHE) == copies
    assert moe_suite.weight_copies(layer, H100_CACHE, widened=True) == widened
    assert moe_suite.graph_calls(layer, H100_CACHE) == calls


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--only gpt-oss", "gpt-oss-20b"),
        ("--only 4x8x64x64", "only 4"),
        ("--only 8x2x48x64", "multiples of 32"),
        ("--only 3x3x64x64 --skew", "too few experts"),
        ("--tokens 0", "at least one token"),
        ("--op mxfp4-w4a8 mxfp4-w4a16", "a run of their own"),
        ("--contestants Humming-indexed-FP8", "needs --op mxfp4-w4a8"),
        ("--device sim", "cuda:N"),
        ("--db /nowhere/tuned.json", "does not exist"),
        ("--json /nowhere/run.json", "cannot be written"),
    ],
)
def test_bad_options_are_refused(monkeypatch, capsys, options, cause):
    monkeypatch.setattr(sys, "argv", ["moe.py", *options.split()])
    assert moe.main() == 1 and cause in capsys.readouterr().err


def test_a_run_of_products_is_not_redrawn_as_layers(tmp_path):
    save_run(Run(H100, [Row(Problem("mxfp4", 1, 64, 256))]), tmp_path / "run.json")
    with pytest.raises(ValueError, match="not layers"):
        moe.shown_again(tmp_path / "run.json")


def fmix32(h):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        h = (h ^ h >> shift) * factor % 2**32
    return h ^ h >> 16


def test_a_token_takes_the_experts_that_hash_highest(cases):
    ids, weights = cases.routing(moe_suite.layer_of("12x3x64x64", 5), 2, False, "cpu")
    hashes = [fmix32(1 + (1 * 5 + 4) * 12 + expert) for expert in range(12)]
    chosen = sorted(range(12), key=hashes.__getitem__, reverse=True)[:3]
    shares = [hashes[expert] % 2**16 + 1 for expert in chosen]
    assert ids[1, 4].tolist() == chosen
    assert weights[1, 4].tolist() == pytest.approx([share / sum(shares) for share in shares])


@pytest.mark.parametrize(("model", "hot"), [("gpt-oss-20b", 3), ("deepseek-r1-tp8", 26), ("40x3x64x64", 4)])
def test_skewed_routing_gives_half_of_the_slots_to_a_tenth_of_the_experts(cases, model, hot):
    layer = moe_suite.layer_of(model, 512)
    ids, _ = cases.routing(layer, 2, True, "cpu")
    counts = sorted(ids.flatten().bincount(minlength=layer.experts).tolist())
    assert 2 * sum(counts[-hot:]) == ids.numel() and counts[0] > 0
    assert all(len(set(token)) == layer.topk for token in ids[0].tolist())


@pytest.mark.usefixtures("simulator_compiler")
@pytest.mark.parametrize(
    ("model", "op"),
    [
        ("gpt-oss-tiny", "mxfp4-w4a16"),
        ("6x3x128x64", "nvfp4-w4a16"),
        ("gpt-oss-tiny", "mxfp4-w4a8"),
        ("6x3x128x64", "mxfp4-fast"),
    ],
)
def test_our_contestant_passes_the_check_and_another_routing_fails_it(cases, monkeypatch, model, op):
    monkeypatch.setitem(moe_suite.SIZES, "gpt-oss-tiny", (4, 2, 128, 64))
    layer = moe_suite.layer_of(model, 3, op)
    case = cases.Case(layer, cases.Weights(layer, "cpu"), cache_bytes=1)
    entry = importlib.import_module("peers.moe.fp4jit_call").Ours(op).entry(case, failed=())
    case.poison()
    entry.launch(case, case.calls - 1)
    case.check(entry.quantising)
    entry.launch(case, 0)
    with pytest.raises(ValueError, match="wrong result"):
        case.check(entry.quantising)


# With these two functions, this module stands in for the one that does a crew's work on the card.
def start(device):
    return {"card": "stand-in"}


def reports(heat):
    crashing = tiling_name(INDEXED, 1, 2)
    for name in heat.names:
        yield crew.Report(name)
        if (name, heat.problem.m) in ((crashing, 1), ("torch", 16)):
            os._exit(3)
    if heat.timed:
        yield crew.Report(None)
        note = "without one tiling" if crashing in heat.figures else "whole"
        skewed_us = 9 * heat.problem.m if heat.skew else None
        yield from (crew.Report(name, Figure(len(name), note, "", skewed_us)) for name in heat.names)


def test_a_crash_costs_one_tiling_or_one_figure_and_every_row_is_saved(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(moe, "WORK", __name__)
    monkeypatch.setattr(processes, "preload", lambda: None)
    saved = tmp_path / "run.json"
    options = f"--only gpt-oss-20b --tokens 1 16 --contestants floor torch {INDEXED} --skew --jobs=2"
    monkeypatch.setattr(sys, "argv", ["moe.py", *options.split(), f"--json={saved}"])
    assert moe.main() == 0
    rows = load_run(saved).rows
    figures = [(row.ours.us, row.floor_us, row.peers["torch"].us, row.peers[INDEXED].note) for row in rows]
    assert figures == [(6, 5, 5, "without one tiling"), (6, 5, None, "whole")]
    printed = capsys.readouterr().out
    assert "torch failed on mxfp4-w4a16 gpt-oss-20b T=16: its process ended with status 3" in printed
    assert "| geometric mean |  |  | 6.00 | 2.40 | failed |" in printed
    monkeypatch.setattr(sys, "argv", ["moe.py", f"--redraw={saved}"])
    assert moe.main() == 0 and capsys.readouterr().out == printed


def test_fp8_ops_share_their_peers_and_face_each_kind(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(moe, "WORK", __name__)
    monkeypatch.setattr(processes, "preload", lambda: None)
    saved = tmp_path / "run.json"
    options = "--op mxfp4-w4a8 mxfp4-fast --only gpt-oss-20b --tokens 8192 --jobs=1"
    monkeypatch.setattr(sys, "argv", ["moe.py", *options.split(), f"--json={saved}"])
    assert moe.main() == 0
    fp8, fast = load_run(saved).rows
    assert (fp8.ours.us, fast.ours.us) == (len("fp4jit"), len("fp4jit/mxfp4-fast")) and len(fast.peers) == 5
    assert "| 8192 | 0.83 (torch) | 0.83 (torch) | 3.17 (Humming-grouped-FP8) |" in capsys.readouterr().out


def test_the_separate_16_bit_runs_stand_against_fp8_ops():
    peers = {INDEXED: Figure(4000), "Humming-indexed-FP8": Figure(None, "wrong")}
    run = run_of(H100, Row(moe_suite.layer_of("gpt-oss-20b", 8192, "mxfp4-w4a8"), ours=Figure(1000), peers=peers))
    assert f"| 8192 | 4.00 ({INDEXED}) | 3.11 ({run.rows[0].table_peer}*) | failed |" in summary_text(run)
