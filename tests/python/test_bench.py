"""The parts of tools/bench that need no GPU."""

import os
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))

from figures import Figure, Problem, Row, Run, load_run, read_table, save_run
from peers import processes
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
