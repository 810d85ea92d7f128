"""The options of the benchmarks whose contestants a crew times in turn."""

import argparse
import os
import re
from pathlib import Path


def parse_with_crew_options(parser: argparse.ArgumentParser, timeout: float) -> argparse.Namespace:
    parser.add_argument("--device", default="cuda:0", help="default: cuda:0")
    parser.add_argument("--jobs", type=int, default=min(16, os.cpu_count() or 1), help="processes that compile at once")
    parser.add_argument("--timeout", type=float, default=timeout, help="seconds for one contestant on one problem")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, after each row")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups into an .svg or .png file")
    options = parser.parse_args()
    if options.jobs < 1 or not 0 < options.timeout <= 86400:
        parser.error("--jobs must be positive, and --timeout positive and at most a day")
    return options


def refuse_bad_crew_options(options: argparse.Namespace) -> None:
    """What would otherwise show only after the measurement has begun, or ended."""
    if not re.fullmatch(r"cuda:\d+", options.device):
        raise ValueError(f"the peers run on NVIDIA cards alone, so --device must be cuda:N, not {options.device}")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written, since its folder does not exist")
