#!/usr/bin/env python3
"""Shows how much tuning gains over the default choice of kernel, on shapes that no shipped database holds."""

import argparse
import itertools
import statistics
import sys
import tempfile
from pathlib import Path

from figures import OPS, Problem
from program import Program, Result, add_program_options


def sizes(text: str) -> tuple[int, int]:
    n, k = text.split("x")
    return int(n), int(k)


def bench(program: Program, problems: list[Problem], *options: str) -> dict[Problem, Result]:
    results = program.run("bench", problems, *options)
    if failed := [str(problem) for problem in problems if not results.get(problem, {}).get("us")]:
        raise ValueError(f"no time for {', '.join(failed)}")
    return results


def compare(options: argparse.Namespace, database: Path) -> None:
    program = Program(options.program, options.device)
    problems = [Problem(options.op, m, n, k) for (n, k), m in itertools.product(options.weights, options.m)]
    origins = {problem: result["origin"] for problem, result in program.run("explain", problems).items()}
    if held := [str(problem) for problem in problems if origins[problem] == "exact"]:
        raise ValueError(f"a database already holds {', '.join(held)}; choose other sizes, or unset FP4JIT_DB")
    untuned = bench(program, problems)
    trials = [f"--trials={options.trials}"] if options.trials else []
    program.run("tune", problems, f"--db={database}", f"--budget={options.budget}", *trials)
    choices = program.run("explain", problems, f"--db={database}")
    if missed := [str(problem) for problem in problems if choices[problem]["origin"] != "exact"]:
        raise ValueError(f"tuning gave no entry for {', '.join(missed)}")
    tuned = bench(program, problems, f"--db={database}")

    first = tuned[problems[0]]
    how = "measured on" if first["source"] == "measured" else "estimated by the simulator for"
    print(f"Microseconds per `{options.op}` call, {how} an {first['device']}.\n")
    print("| M x N x K | untuned | chosen by | tuned | ratio |\n|---|--:|---|--:|--:|")
    ratios = []
    for problem in problems:
        before, after = untuned[problem]["us"], tuned[problem]["us"]
        ratios.append(before / after)
        print(f"| {problem.shape} | {before:.2f} | {origins[problem]} | {after:.2f} | {ratios[-1]:.2f} |")
    print(f"\nGeometric mean of untuned over tuned, {first['source']}: {statistics.geometric_mean(ratios):.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_program_options(parser, "auto")
    parser.add_argument("--op", choices=OPS, default="mxfp4")
    parser.add_argument("--m", type=int, nargs="+", default=[3, 24, 100, 1000])
    weights = [(6144, 4096), (4096, 14336), (1536, 5120)]
    parser.add_argument("--weights", type=sizes, nargs="+", default=weights, metavar="NxK")
    parser.add_argument("--budget", type=float, default=10, help="seconds of tuning per shape; default: 10")
    parser.add_argument("--db", type=Path, help="keep the tuned entries here; shapes that it holds are not tuned again")
    parser.add_argument("--trials", type=Path, help="passed on to `fp4jit tune`")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, options.db or Path(folder, "tuned.json"))
    except (OSError, ValueError) as error:
        print(f"untuned.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
