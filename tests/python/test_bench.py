"""The parts of tools/bench that need no GPU."""

import collections
import contextlib
import importlib
import json
import os
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))

import model_layers
import suite
import unseen
import unseen_report
from figures import Figure, Problem, Row, Run, load_run, read_table, save_run
from peers import crew, processes
from report import table_text

HEADER = "op,m,n,k,l,read_floor_us,best_peer,best_peer_us\n"


def two_rows() -> Run:
    rerun_wins = Row(Problem("mxfp4", 1, 64, 256), 2, "old", 20, Figure(2), 1, {"Triton": Figure(16)})
    rerun_fails = Row(Problem("nvfp4", 1, 64, 256, 4), 2, "old", 3, Figure(6), 3, {"Triton": Figure(None, "wrong")})
    return Run("H100", [rerun_wins, rerun_fails])


def test_the_faster_of_this_run_and_the_table_counts() -> None:
    text = table_text(two_rows())
    assert "| mxfp4 | 1x64x256 | 2.00 | 2.00 | 16.00 | 20.00 (old) | 8.00 |" in text
    assert "| nvfp4 | 1x64x256x4 | 6.00 | 3.00* | failed | 3.00 (old) | 0.50 |" in text
    assert "of the 2 speed-ups: 2.00" in text
    assert "Triton failed on nvfp4 1x64x256x4: wrong." in text


def test_there_is_no_mean_if_fp4jit_failed_a_row() -> None:
    run = two_rows()
    run.rows[1].ours = Figure(None, "faulted")
    assert "speed-ups: failed" in table_text(run)


def test_saved_figures_come_back(tmp_path: Path) -> None:
    save_run(two_rows(), tmp_path / "run.json")
    assert load_run(tmp_path / "run.json") == two_rows()


@pytest.mark.parametrize(
    ("row", "cause"), [("mxfp4,1,64,256,1,2,old", "7 cells"), ("fp8,1,64,256,1,2,old,3", "fp8"), ("", "one row")]
)
def test_a_bad_table_is_refused(tmp_path: Path, row: str, cause: str) -> None:
    (tmp_path / "table.csv").write_text(HEADER + row)
    with pytest.raises(ValueError, match=cause):
        read_table(tmp_path / "table.csv")


def misbehave(job: processes.Job, pipe: Connection) -> None:
    pipe.send(processes.Outcome(job.problems[0], "first", None if job.labels is None else 1.0))
    if job.labels is None:
        pipe.send(processes.Outcome(job.problems[-1], "last"))
    elif job.peer == "crashes":
        os._exit(3)
    else:
        time.sleep(600)


@pytest.mark.parametrize(("peer", "cause"), [("crashes", "status 3"), ("hangs", "--timeout")])
def test_a_peer_that_dies_keeps_its_earlier_figures(monkeypatch: pytest.MonkeyPatch, peer: str, cause: str) -> None:
    monkeypatch.setattr(processes, "child", misbehave)
    problems = [Problem("mxfp4", 1, 64, 256), Problem("mxfp4-w4a16", 1, 64, 256)]
    contest = processes.Contest("cuda:0", seconds=60)
    contest.screen([peer], problems, width=1)
    if peer == "hangs":
        contest.seconds = 5
    figures = contest.time(peer, problems)
    assert figures[problems[0]] == Figure(1.0, "first")
    assert figures[problems[1]].us is None
    assert cause in figures[problems[1]].note


def test_figures_saved_before_the_separate_runs_existed_come_back(tmp_path):
    problem = {"op": "mxfp4", "m": 1, "n": 64, "k": 256, "batch": 1}
    table = {"table_floor_us": 2, "table_peer": "old", "table_peer_us": 20}
    figures = {"ours": {"us": 2, "note": ""}, "floor_us": 1, "peers": {"Triton": {"us": 16, "note": ""}}}
    (tmp_path / "run.json").write_text(json.dumps({"card": "H100", "rows": [{"problem": problem} | table | figures]}))
    assert load_run(tmp_path / "run.json") == Run("H100", two_rows().rows[:1])


@pytest.mark.parametrize(
    ("card", "cells", "means"),
    [
        ("NVIDIA H100 80GB HBM3", "50.08 (matmul_ogs) | 1.25", "1.25; over this run's peers alone: 2.00"),
        ("NVIDIA H200", " | 2.00", "2.00"),
    ],
)
def test_separate_runs_are_shown_but_count_on_their_own_card_alone(tmp_path, card, cells, means):
    row = Row(Problem("mxfp4-w4a16", 16, 28672, 8192), ours=Figure(40), floor_us=32, peers={"Humming": Figure(80)})
    run = Run(card, [row])
    suite.add_separate_runs(run)
    save_run(run, tmp_path / "run.json")
    text = table_text(load_run(tmp_path / "run.json"))
    assert f"| 40.00 | 1.25 | 80.00 | {cells} |" in text
    assert f"speed-ups: {means}\n" in text
    assert "| mxfp4-w4a16 | 16x28672x8192 | 60.09 | 60.09 | 50.08 |" in text
    assert "- Marlin: vLLM's kernels of August 2026, on an NVIDIA H100 80GB HBM3." in text


def test_the_separate_runs_cover_the_28_problems():
    run = Run("", [])
    suite.add_separate_runs(run)
    assert len(set(suite.PROBLEMS)) == 28
    assert {name for other in run.separate for name in other.us} == set(map(str, suite.PROBLEMS))


def test_layers_are_fused_and_split_as_engines_do():
    def layers(name, ranks):
        return dict(model_layers.layers(model_layers.MODELS[name], ranks))

    llama = {"qkv": (1280, 8192), "o": (8192, 1024), "gate_up": (7168, 8192), "down": (8192, 3584)}
    assert layers("Llama-3.1-70B", 8) == llama
    assert layers("Qwen3-235B-A22B", 8) == {"qkv": (1280, 4096), "o": (4096, 1024)}  # 4 key heads, copied
    assert layers("Qwen2.5-7B", 8) == {}  # 28 heads


def test_the_pools_split_the_layers_and_no_database_holds_an_unseen_one():
    fit, never_seen = model_layers.pool("fit"), model_layers.pool("unseen")
    assert sorted(fit + never_seen) == sorted(model_layers.layer_names())
    for name in ("sm_90", "gfx950"):
        entries = json.loads((Path(__file__).parents[2] / f"tuning_db/{name}.json").read_text())["entries"]
        held = {(entry["n"], entry["k"]) for entry in entries}
        assert held & set(fit) and not held & set(never_seen)


def test_a_new_entry_takes_its_weight_out_of_the_draw_and_leaves_the_shapes_before_it(tmp_path):
    def draw_without(n, k):
        (tmp_path / "new.json").write_text(json.dumps({"entries": [{"n": n, "k": k}]}))
        return model_layers.draw(model_layers.pool("unseen", tmp_path), 1, 63)

    before = draw_without(1, 1)
    after = draw_without(*before[40][1:])
    assert after[:40] == before[:40]
    assert before[40][1:] not in [shape[1:] for shape in after]


def test_a_draw_has_equal_shares_of_m_and_follows_its_seed():
    weights = model_layers.pool("unseen")
    shapes = model_layers.draw(weights, 5, 63)
    assert collections.Counter(m for m, _, _ in shapes) == dict.fromkeys((1, 8, 32, 48, 128, 256, 512, 2048, 8192), 7)
    assert len({shape[1:] for shape in shapes} & set(weights)) == 63
    assert model_layers.draw(weights[::-1], 5, 63) == shapes
    assert len(set(model_layers.draw(weights, 6, 63)) & set(shapes)) < 20


@pytest.mark.parametrize("count", [0, 64, 9000])
def test_a_count_that_cannot_be_drawn_is_refused(count):
    with pytest.raises(ValueError, match="multiple of 9"):
        model_layers.draw(model_layers.pool("unseen"), 0, count)


def test_a_list_needs_no_packages_and_the_program_reads_it():
    def listed(*options):
        return subprocess.check_output([sys.executable, "-S", "-E", unseen.__file__, "--list", *options], text=True)

    whole, sample = listed().splitlines(), listed("--sample")
    assert len(whole) == 1 + 126 and set(sample.splitlines()) < set(whole)
    command = [sys.executable, "-m", "fp4jit", "explain", "--device=sim", "--shapes=-", "--json"]
    read = json.loads(subprocess.check_output(command, input=sample, text=True))
    assert sorted("{op},{m},{n},{k}".format(**problem) for problem in read) == sorted(sample.splitlines()[1:])
    assert collections.Counter(problem["op"] for problem in read) == {"mxfp4-w4a16": 10, "nvfp4-w4a16": 10}


def three_unseen_rows():
    def row(m, n, ours, cublas, humming, tuned=None):
        peers = {"cuBLAS": Figure(cublas), "Humming": Figure(humming, "wrong")}
        return Row(Problem("mxfp4-w4a16", m, n, 64), ours=Figure(ours, "mma", "heuristic"), peers=peers, tuned=tuned)

    rows = [row(8, 16, 1, 9, 8, Figure(1)), row(128, 32, 4, 2, 3, Figure(1)), row(8, 48, 1, 2, None)]
    return Run("H100", rows, setting={"pool": "unseen", "seed": "0", "problems": "3"})


def test_the_summary_has_the_means_the_worst_and_the_failures():
    text = unseen_report.summary_text(three_unseen_rows())
    assert "| mxfp4-w4a16 | 8 | 2 | 4.00 | 2.00 (8x48x64) | 0 |" in text
    assert "| mxfp4-w4a16 | all | 3 | 2.00 | 0.50 (128x32x64) | 1 |" in text
    assert "on 2 problems: 2.00 in the geometric mean, and 4.00 at worst (mxfp4-w4a16 128x32x64)" in text
    assert "Humming failed on mxfp4-w4a16 8x48x64: wrong." in text
    assert "cut short" not in text and "Not untuned" not in text


def test_the_summary_owns_up_to_what_would_flatter_it():
    run = three_unseen_rows()
    run.rows[0].ours.origin = "exact"
    run.rows[1].ours = Figure(None, "faulted")
    run.setting["problems"] = "126"
    text = unseen_report.summary_text(run)
    assert "| all | 3 | failed | failed (128x32x64) |" in text
    assert "a database holds them: mxfp4-w4a16 8x16x64" in text
    assert "cut short after 3 of its 126" in text


def test_cublas_fp8_is_a_yardstick_from_2048_rows_and_no_peer_to_beat():
    def row(op, m, ours, humming):
        peers = {"cuBLAS FP8": Figure(1), "Humming FP8": Figure(humming, "wrong")}
        return Row(Problem(op, m, 16, 64), ours=Figure(ours), peers=peers)

    shapes = ((512, 9, 9), (2048, 1, 2), (8192, 4, 8))
    run = Run("H100", [row(op, *shape) for shape in shapes for op in ("mxfp4-w4a8", "mxfp4-fast")])
    text = unseen_report.summary_text(run)
    assert "over Humming FP8:" in text and "| mxfp4-fast | all | 3 | 1.59 | 1.00 (512x16x64) | 0 |" in text
    assert "| fp4jit mxfp4-w4a8 | 2 | 2.00 | 4.00 (8192x16x64) |" in text
    assert "| Humming FP8 | 2 | 4.00 | 8.00 (8192x16x64) |" in text
    run.rows[0] = row("mxfp4-w4a8", 512, 9, None)
    text = unseen_report.summary_text(run)
    assert "| mxfp4-w4a8 | all | 3 | failed |" in text and "stand in" not in text


def test_a_list_names_fast_as_the_program_does(capsys):
    unseen.print_list([Problem("mxfp4-w4a8", 1, 16, 64), Problem("mxfp4-fast", 1, 16, 64)])
    assert capsys.readouterr().out == "op,m,n,k,accumulate\nmxfp4-w4a8,1,16,64,exact\nmxfp4,1,16,64,fast\n"


@pytest.mark.usefixtures("simulator_compiler")
@pytest.mark.parametrize("name", ["cuBLAS FP8", "fp4jit/mxfp4-w4a8", "fp4jit/mxfp4-fast"])
def test_a_contestant_passes_the_check_under_its_own_rounding_alone(name):
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    turns = importlib.import_module("peers.turns")
    case = turns.Case(Problem("mxfp4-w4a16", 5, 64, 256), "cpu")
    variant = turns.variant_of(name, case, crew.Heat(case.problem, [name], timed=True))
    case.poison()
    variant.launch(variant.weights)
    case.check(variant.rounding)
    with pytest.raises(ValueError, match="wrong result"):
        case.check()


def test_the_chart_shows_the_losses():
    axes = mock.Mock()
    unseen_report.draw_points("mxfp4-w4a16", three_unseen_rows().rows, axes)
    points = [(call.args[1], call.kwargs["color"]) for call in axes.scatter.call_args_list]
    assert points == [([8, 2], [unseen_report.WIN_COLOUR] * 2), ([0.5], [unseen_report.LOSS_COLOUR])]
    assert axes.set_title.call_args.args == ("mxfp4-w4a16: geometric mean 2.00, worst 0.50",)


# With these two functions, this module stands in for the one that does a crew's work on the card.
def start(device):
    if device == "cuda:9":
        raise RuntimeError("no such card")
    return {"card": "stand-in"}


def reports(heat):
    for name in heat.names:
        yield crew.Report(name)
        if name == "Humming" and heat.problem.m == 8 and not heat.timed:
            os._exit(3)
        if name == "cuBLAS" and heat.problem.m == 32:
            os._exit(4)
        if name == "hangs":
            time.sleep(600)
    if heat.timed:
        yield crew.Report(None)
        yield from (crew.Report(name, Figure(len(name), "variant")) for name in heat.names)


def test_a_crash_costs_one_figure_and_every_row_is_saved(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(unseen, "WORK", __name__)
    monkeypatch.setattr(processes, "preload", lambda: None)
    monkeypatch.delenv("FP4JIT_DB", raising=False)
    saved = tmp_path / "run.json"
    options = ["--count=9", "--rows=mxfp4-w4a16 (1|8|32)x", "--jobs=2", f"--json={saved}", f"--tuned={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["unseen.py", *options])
    assert unseen.main() == 0
    rows = load_run(saved).rows
    times = [(row.ours.us, row.peers["cuBLAS"].us, row.peers["Humming"].us, row.tuned and row.tuned.us) for row in rows]
    assert times == [(6, 6, 7, 13), (6, 6, None, None), (6, None, 7, 13)]
    printed = capsys.readouterr().out
    assert "status 3" in printed and "status 4" in printed
    monkeypatch.setattr(sys, "argv", ["unseen.py", f"--redraw={saved}"])
    assert unseen.main() == 0 and capsys.readouterr().out == printed


def test_fp8_ops_share_one_timing_of_their_peers(monkeypatch, tmp_path):
    monkeypatch.setattr(unseen, "WORK", __name__)
    monkeypatch.setattr(processes, "preload", lambda: None)
    monkeypatch.delenv("FP4JIT_DB", raising=False)
    saved = tmp_path / "run.json"
    options = ["--op", "mxfp4-w4a8", "mxfp4-fast", "--count=9", "--rows= 2048x", "--jobs=1", f"--json={saved}"]
    monkeypatch.setattr(sys, "argv", ["unseen.py", *options])
    assert unseen.main() == 0
    fp8, fast = load_run(saved).rows
    assert (fp8.ours.us, fast.ours.us) == (len("fp4jit"), len("fp4jit/mxfp4-fast"))
    assert (fast.problem.op, list(fast.peers)) == ("mxfp4-fast", ["cuBLAS FP8", "Humming FP8"])


def test_a_hang_costs_one_figure():
    problem = Problem("mxfp4-w4a16", 1, 64, 256)
    with contextlib.closing(crew.Crew(__name__, "cuda:0", seconds=60)) as workers:
        list(workers.run([crew.Heat(problem, ["warm"], timed=True)], width=1))
        workers.seconds = 5
        [heat] = workers.run([crew.Heat(problem, ["hangs"], timed=True, figures={"done": Figure(1)})], width=1)
    assert heat.figures["done"] == Figure(1)
    assert heat.figures["hangs"].us is None and "--timeout" in heat.figures["hangs"].note


def test_a_crew_that_cannot_start_says_so_once():
    heats = [crew.Heat(Problem("mxfp4-w4a16", 1, 64, 256), ["fp4jit"], timed=True)]
    with contextlib.closing(crew.Crew(__name__, "cuda:9", 60)) as workers, pytest.raises(ValueError, match="cuda:9"):
        list(workers.run(heats, width=1))
