#!/usr/bin/env python3
"""Times untuned fp4jit, cuBLAS and Humming on shapes that a seed draws from real models, and checks every output.

The pool `fit` has the weights that a shipped database holds or the cost model may be fitted to, and `unseen` the rest.
Timing needs an NVIDIA card, the fp4jit package, PyTorch, Triton and humming-kernels, and the chart needs matplotlib.
--list needs none of them. To compare untuned with tuned on a sample of 20:

    unseen.py --seed 7 --list --sample > sample.csv
    fp4jit tune --shapes sample.csv --db tuned.json
    unseen.py --seed 7 --tuned tuned.json

With `--op mxfp4-w4a8 mxfp4-fast` (`mxfp4` with accumulate=fast), the peer to beat is Humming with FP8 activations.
All three quantise inside the call. cuBLAS FP8 is shown too, on operands that were quantised beforehand.
"""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import model_layers
from crew_options import parse_with_crew_options, refuse_bad_crew_options
from figures import FAST, FP8_OPS, Problem, Row, Run, keywords_of, load_run, refuse_mixed_ops, save_run, sharing_peers
from peers import FP8_PEERS, OURS, OURS_TUNED, PRODUCT_ALONE, UNTUNED_PEERS, name_under, processes
from peers.crew import Crew, Heat
from progress import say
from unseen_report import draw_chart, head_text, row_text, summary_text

OPS = ("mxfp4-w4a16", "nvfp4-w4a16")
WORK = "peers.turns"


def chosen_problems(options: argparse.Namespace) -> tuple[list[Problem], list[Problem]]:
    """The problems, and the draw's sample."""
    shapes = model_layers.draw(model_layers.pool(options.pool), options.seed, options.count)
    sample = model_layers.sample(shapes, options.op)
    drawn = sample if options.sample else [Problem(op, *shape) for shape in shapes for op in options.op]
    problems = [problem for problem in drawn if options.rows.search(str(problem))]
    if not problems:
        raise ValueError(f"no problem matches --rows; a row's name is like '{drawn[0]}'")
    return problems, sample


def print_list(problems: list[Problem]) -> None:
    columns = ["op", "m", "n", "k", *(["accumulate"] if any(problem.op == FAST for problem in problems) else [])]
    print(*columns, sep=",")
    for problem in problems:
        cells = vars(problem) | {"accumulate": "exact"} | keywords_of(problem.op)
        print(*(cells[column] for column in columns), sep=",")


def refuse_bad_setting(options: argparse.Namespace) -> None:
    refuse_bad_crew_options(options)
    refuse_mixed_ops(options.op)
    if os.environ.get("FP4JIT_DB"):
        raise ValueError("with FP4JIT_DB set the calls may not be untuned; unset it, or pass the file as --tuned")
    if options.tuned and not options.tuned.exists():
        raise ValueError(f"--tuned is {options.tuned}, which does not exist")


def measured_rows(crew: Crew, heats: list[Heat], groups: list[list[Problem]], peers: list[str]) -> Iterator[Row]:
    for heat, group in zip(crew.run(heats, width=1), groups, strict=True):
        figures = {name: heat.figures[name] for name in peers}
        for problem in group:
            ours, tuned = (name_under(name, problem.op, heat.problem.op) for name in (OURS, OURS_TUNED))
            yield Row(problem, ours=heat.figures[ours], peers=figures, tuned=heat.figures.get(tuned))


def measure(options: argparse.Namespace) -> Run:
    refuse_bad_setting(options)
    problems, sample = chosen_problems(options)
    peers = [FP8_PEERS[peer] if options.op[0] in FP8_OPS else peer for peer in options.peers]
    groups = sharing_peers(problems)
    warm_ups, heats = [], []
    for group in groups:
        problem = group[0]
        names = [name_under(OURS, own.op, problem.op) for own in group]
        names += [name_under(OURS_TUNED, own.op, problem.op) for own in group if options.tuned and own in sample]
        names += peers
        compiling = [name for name in names if name not in ("cuBLAS", PRODUCT_ALONE)]
        warm_ups.append(Heat(problem, compiling, timed=False, tuned_database=options.tuned))
        # They share their figures, so whoever fails to warm up is not timed.
        heats.append(Heat(problem, names, timed=True, tuned_database=options.tuned, figures=warm_ups[-1].figures))

    processes.preload()
    with contextlib.closing(Crew(WORK, options.device, options.timeout)) as crew:
        say(f"compiling for {len(problems)} problems")
        for done, _ in enumerate(crew.run(warm_ups, options.jobs), 1):
            if done % options.jobs == 0:
                say(f"compiled {done} of {len(warm_ups)} parts")
        say("timing")
        setting = {"pool": options.pool, "seed": str(options.seed), "problems": str(len(problems))} | crew.setting
        run = Run(setting.pop("card"), [], setting=setting)
        print(head_text(run, peers), flush=True)
        for row in measured_rows(crew, heats, groups, peers):
            run.rows.append(row)
            print(row_text(row), flush=True)
            if options.json:
                save_run(run, options.json)
    say("done")
    return run


def shown_again(path: Path) -> Run:
    run = load_run(path)
    print(head_text(run, list(run.rows[0].peers)), *map(row_text, run.rows), sep="\n")
    return run


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="run nothing: print the problems, for `fp4jit tune --shapes`")
    mode.add_argument("--redraw", type=Path, metavar="FILE", help="run nothing: show the figures that --json saved")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--pool", choices=model_layers.POOLS, default="unseen", help="default: unseen")
    parser.add_argument("--count", type=int, default=63, help="shapes to draw, a multiple of 9; default: 63")
    parser.add_argument("--op", nargs="+", choices=OPS + FP8_OPS, default=OPS, help="default: the first two")
    parser.add_argument("--sample", action="store_true", help="only the sample of 20 problems")
    parser.add_argument("--rows", default="", metavar="REGEX", help="only the rows whose 'OP MxNxK' matches")
    parser.add_argument("--tuned", type=Path, metavar="DB", help="also time this database's winners, on the sample")
    parser.add_argument("--peers", nargs="*", choices=UNTUNED_PEERS, default=list(UNTUNED_PEERS), help="default: both")
    options = parse_with_crew_options(parser, timeout=60)
    options.op, options.peers = list(dict.fromkeys(options.op)), list(dict.fromkeys(options.peers))
    try:
        options.rows = re.compile(options.rows)
    except re.error as error:
        parser.error(f"--rows is no regular expression: {error}")
    return options


def main() -> int:
    options = parse_options()
    try:
        if options.list:
            print_list(chosen_problems(options)[0])
            return 0
        run = shown_again(options.redraw) if options.redraw else measure(options)
        print(summary_text(run), flush=True)
        if options.json:
            save_run(run, options.json)
        if options.chart:
            draw_chart(run, options.chart)
    except (OSError, ValueError, ImportError) as error:
        print(f"unseen.py: {error}", file=sys.stderr)
        return 1
    return 0 if all(row.ours.us and (not row.tuned or row.tuned.us) for row in run.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
