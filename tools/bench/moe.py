#!/usr/bin/env python3
"""Times fp4jit.moe, Humming, bf16 torch._grouped_mm and the read floor on one NVIDIA card, and checks every output.

By default it runs the benchmark's 20 problems, four models at five numbers of tokens. It also shows our separate
measurements of Marlin, matmul_ogs and a longer sweep of Humming, which count on the same model of card. The fastest
peer is the one to beat. It needs the fp4jit package, PyTorch and Triton; Humming needs the package humming-kernels,
and the chart matplotlib.

    moe.py --json moe.json --chart moe.svg
    moe.py --contestants fp4jit --db tuned.json --skew
    moe.py --only mixtral-8x7b 64x6x2048x1408 --tokens 4 512
    moe.py --op mxfp4-w4a8 mxfp4-fast --only gpt-oss-20b gpt-oss-120b deepseek-r1-tp8 --tokens 8192

Those two ops (`mxfp4-fast` is `mxfp4` with accumulate=fast) face the 16-bit peers, and Humming with FP8 activations.
"""

import argparse
import contextlib
import itertools
import sys
from pathlib import Path

import moe_suite
from crew_options import parse_with_crew_options, refuse_bad_crew_options
from figures import FP8_OPS, Figure, Layer, Row, Run, load_run, refuse_mixed_ops, save_run, sharing_peers
from moe_report import head_text, row_text, summary_text
from peers import FLOOR, OURS, name_under, processes
from peers.crew import Crew
from peers.moe import CONTESTANTS, FP8_CONTESTANTS, LayerHeat, warm_up_heats
from progress import say
from report import draw_chart
from suite import add_separate_runs

WORK = "peers.moe.turns"


def refuse_bad_setting(options: argparse.Namespace, layers: list[Layer]) -> None:
    refuse_bad_crew_options(options)
    refuse_mixed_ops([layer.op for layer in layers])
    if options.db and not options.db.exists():
        raise ValueError(f"--db is {options.db}, which does not exist")
    for layer in layers if options.skew else ():
        moe_suite.hot_experts(layer)


def other_contestants(chosen: list[str] | None, op: str) -> list[str]:
    eligible = [name for name in CONTESTANTS if op in FP8_OPS or name not in FP8_CONTESTANTS]
    if refused := [name for name in chosen or () if name not in eligible]:
        raise ValueError(f"{refused[0]} has FP8 activations, so it needs --op {' or '.join(FP8_OPS)}")
    return [name for name in eligible if name != OURS and name in (chosen or eligible)]


def measure(options: argparse.Namespace) -> Run:
    layers = [moe_suite.layer_of(*choice) for choice in itertools.product(options.only, options.tokens, options.op)]
    refuse_bad_setting(options, layers)
    others = other_contestants(options.contestants, layers[0].op)
    peers = [name for name in others if name != FLOOR]
    groups = sharing_peers(layers)
    heats = []
    for group in groups:
        names = [*(name_under(OURS, layer.op, group[0].op) for layer in group), *others]
        heats.append(LayerHeat(group[0], names, timed=True, tuned_database=options.db, skew=options.skew))
    warm_ups = warm_up_heats(heats)

    processes.preload()
    with contextlib.closing(Crew(WORK, options.device, options.timeout)) as crew:
        say(f"compiling for {len(layers)} problems")
        for done, _ in enumerate(crew.run(warm_ups, options.jobs), 1):
            if done % options.jobs == 0:
                say(f"compiled {done} of {len(warm_ups)} parts")
        say("timing")
        setting = {"problems": str(len(layers))} | crew.setting | ({"database": options.db.name} if options.db else {})
        run = Run(setting.pop("card"), [], setting=setting)
        print(head_text(run, peers), flush=True)
        for heat, group in zip(crew.run(heats, width=1), groups, strict=True):
            figures = {name: heat.figures[name] for name in peers}
            floor_us = heat.figures.get(FLOOR, Figure(None)).us
            for layer in group:
                ours = heat.figures[name_under(OURS, layer.op, heat.problem.op)]
                run.rows.append(Row(layer, ours=ours, floor_us=floor_us, peers=figures))
            add_separate_runs(run, "separate_moe_runs.json")
            print(*map(row_text, run.rows[-len(group) :]), sep="\n", flush=True)
            if options.json:
                save_run(run, options.json)
    say("done")
    return run


def shown_again(path: Path) -> Run:
    run = load_run(path)
    if not all(isinstance(row.problem, Layer) for row in run.rows):
        raise ValueError(f"{path} holds products, not layers; compare.py or unseen.py wrote it")
    print(head_text(run, list(run.rows[0].peers)), *map(row_text, run.rows), sep="\n")
    return run


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--redraw", type=Path, metavar="FILE", help="run nothing: show the figures that --json saved")
    parser.add_argument(
        "--only",
        nargs="+",
        default=moe_suite.BENCHMARK_MODELS,
        metavar="MODEL",
        help=f"of {', '.join(moe_suite.SIZES)}; default: the first four. Any other layer with SiLU is ExKxHxI: "
        "experts, experts per token, hidden size, intermediate size",
    )
    parser.add_argument("--tokens", nargs="+", type=int, default=moe_suite.TOKENS, help="default: 1 16 128 1024 8192")
    parser.add_argument(
        "--op",
        nargs="+",
        choices=moe_suite.OPS + FP8_OPS,
        default=[None],
        help="default: nvfp4-w4a16 for Qwen, else mxfp4-w4a16",
    )
    parser.add_argument(
        "--contestants", nargs="+", choices=CONTESTANTS, help="default: all that the op faces; fp4jit always runs"
    )
    parser.add_argument("--skew", action="store_true", help="also time half of all slots on a tenth of the experts")
    parser.add_argument("--db", type=Path, help="a tuning database for fp4jit, which comes before the shipped one")
    options = parse_with_crew_options(parser, timeout=90)
    for name in ("only", "tokens", "op"):
        setattr(options, name, list(dict.fromkeys(getattr(options, name))))
    return options


def main() -> int:
    options = parse_options()
    try:
        run = shown_again(options.redraw) if options.redraw else measure(options)
        print(summary_text(run), flush=True)
        if options.json:
            save_run(run, options.json)
        if options.chart:
            draw_chart(run, options.chart)
    except (OSError, ValueError, ImportError) as error:
        print(f"moe.py: {error}", file=sys.stderr)
        return 1
    return 0 if all(row.ours.us for row in run.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
