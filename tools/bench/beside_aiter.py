#!/usr/bin/env python3
"""Times fp4jit in turn with aiter's Triton product and its fused_moe, and checks every output.

Problems are named as for `fp4jit tune`. Both sides start from bf16 activations, so quantising and routing count.
It needs the fp4jit package, PyTorch, Triton and aiter. `--device sim` checks small problems and times nothing.

    beside_aiter.py --shape 16x2112x7168
    beside_aiter.py --moe 16x2880x2880 --experts 128 --topk 4 --op mxfp4-w4a8 --activation gpt-oss --db tuned.json
"""

import argparse
import contextlib
import dataclasses
import re
import signal
import sys
from pathlib import Path

from figures import Figure, Layer, Problem, Row, Run, save_run
from moe_suite import layer_of
from peers import AITER_GEMM, CORRECT, OURS
from peers.crew import Crew, Heat
from peers.moe import AITER_MOE, LayerHeat

WORK = "peers.aiter_turns"
HEAD = "| problem | fp4jit, us | aiter, us | speed-up | fp4jit's variant | aiter's call |\n|---|--:|--:|--:|---|---|"


def sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not three positive sizes, like 16x2112x7168")
    return tuple(map(int, text.split("x")))


def problems_of(options: argparse.Namespace) -> list[Problem]:
    if not options.shape and not options.moe:
        raise ValueError("there is no problem; give --shape or --moe")
    if options.shape and (options.op != "mxfp4" or any(k % 32 for _, _, k in options.shape)):
        raise ValueError(f"{AITER_GEMM} needs --op mxfp4, and a K that is a multiple of 32")
    if options.moe and min(options.experts, options.topk) < 1:
        raise ValueError("--moe needs positive --experts and --topk")
    problems = [Problem(options.op, *shape) for shape in options.shape]
    for tokens, hidden, intermediate in options.moe:
        layer = layer_of(f"{options.experts}x{options.topk}x{hidden}x{intermediate}", tokens, options.op)
        problems.append(dataclasses.replace(layer, activation=options.activation))
    return list(dict.fromkeys(problems))


def heat_of(problem: Problem, options: argparse.Namespace) -> Heat:
    kind, peer = (LayerHeat, AITER_MOE) if isinstance(problem, Layer) else (Heat, AITER_GEMM)
    return kind(problem, [OURS, peer], timed=options.device != "sim", tuned_database=options.db)


def failed(figure: Figure) -> bool:
    return figure.us is None and not figure.note.startswith(CORRECT)


def row_text(row: Row) -> str:
    ((peer, theirs),) = row.peers.items()
    times = ["failed" if failed(figure) else f"{figure.us:.2f}" if figure.us else "" for figure in (row.ours, theirs)]
    ours = row.ours.note + (f" ({row.ours.origin})" if row.ours.origin else "")
    cells = [str(row.problem), *times, f"{row.speed_up:.2f}" if row.speed_up else "", ours, f"{peer}: {theirs.note}"]
    return f"| {' | '.join(cells)} |"


def measure(options: argparse.Namespace) -> Run:
    """Each row is printed and saved at once, so that a run that is stopped keeps what it has."""
    if options.db and not options.db.exists():
        raise ValueError(f"--db is {options.db}, which does not exist")
    heats = [heat_of(problem, options) for problem in problems_of(options)]
    run = Run("", [])
    with contextlib.closing(Crew(WORK, options.device, options.timeout)) as crew:
        for heat in crew.run(heats, width=1):
            if not run.rows:
                run.setting = dict(crew.setting)
                run.card = run.setting.pop("card")
                print(", ".join([f"On {run.card}", *map(" ".join, run.setting.items())]), HEAD, sep="\n\n")
            peer = heat.names[1]
            run.rows.append(Row(heat.problem, ours=heat.figures[OURS], peers={peer: heat.figures[peer]}))
            print(row_text(run.rows[-1]), flush=True)
            if options.json:
                save_run(run, options.json)
    return run


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", type=sizes, action="append", default=[], metavar="MxNxK", help="repeatable")
    parser.add_argument("--moe", type=sizes, action="append", default=[], metavar="TxHxI", help="repeatable")
    parser.add_argument("--experts", type=int, default=0)
    parser.add_argument("--topk", type=int, default=0, help="experts per token")
    parser.add_argument("--op", choices=("mxfp4", "mxfp4-w4a8"), default="mxfp4", help="default: mxfp4")
    parser.add_argument("--activation", choices=("silu", "gpt-oss"), default="silu", help="default: silu")
    parser.add_argument("--device", default="hip:0", help="default: hip:0")
    parser.add_argument("--db", type=Path, help="a tuning database for fp4jit, which comes before the shipped one")
    parser.add_argument("--timeout", type=float, default=480, help="seconds for one contestant on one problem")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, after each row")
    options = parser.parse_args()
    if not 0 < options.timeout <= 86400:
        parser.error("--timeout must be positive and at most a day")
    return options


def main() -> int:
    try:
        run = measure(parse_options())
    except (OSError, ValueError) as error:
        print(f"beside_aiter.py: {error}", file=sys.stderr)
        return 1
    return int(any(failed(figure) for row in run.rows for figure in (row.ours, *row.peers.values())))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("beside_aiter.py: stopped"))  # which dismisses the crew
    sys.exit(main())
