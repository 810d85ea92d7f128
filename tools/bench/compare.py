#!/usr/bin/env python3
"""Times fp4jit through its public call, beside the floors and peers in a table of earlier measurements.

The table is a CSV file with the columns op, m, n, k, l, read_floor_us, best_peer and best_peer_us.
It should come from the same card model, timed by the method in docs/performance.md.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Row:
    op: str
    shape: str
    floor_us: float
    peer: str
    peer_us: float
    us: float = 0.0

    @property
    def speed_up(self) -> float:
        return self.peer_us / self.us


def read_table(path: Path) -> list[Row]:
    rows = []
    with path.open(newline="", encoding="utf-8-sig") as file:
        for line, record in enumerate(csv.DictReader(file), start=2):
            try:
                sizes = [int(record[name]) for name in "mnkl"]
                shape = "x".join(map(str, sizes if sizes[3] > 1 else sizes[:3]))
                floor_us, peer_us = float(record["read_floor_us"]), float(record["best_peer_us"])
                rows.append(Row(record["op"], shape, floor_us, record["best_peer"], peer_us))
            except (KeyError, TypeError, ValueError) as error:
                raise ValueError(f"{path}, line {line}: cannot read {error}; --help lists the columns") from error
    if not rows:
        raise ValueError(f"{path} has no rows")
    return rows


def measure(program: Path, device: str, rows: list[Row]) -> str:
    """Fills in each row's time, and returns the card's name. `fp4jit bench` checks every result first."""
    card = ""
    for op in dict.fromkeys(row.op for row in rows):
        shapes = list(dict.fromkeys(row.shape for row in rows if row.op == op))
        command = [str(program), "bench", "--json", f"--device={device}", f"--op={op}"]
        command += [f"--shape={shape}" for shape in shapes]
        results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        for shape, result in zip(shapes, results, strict=True):
            if result["source"] != "measured":
                raise ValueError(f"{device} gives estimates, which cannot stand beside measurements")
            card = result["device"]
            for row in rows:
                if (row.op, row.shape) == (op, shape):
                    row.us = result["us"]
    return card


def print_table(rows: list[Row], card: str) -> None:
    print(f"fp4jit was measured now, on an {card}. Floors and peers are the table's.\n")
    print("| op | M x N x K (x L) | fp4jit, us | over the read floor | best peer | its us | speed-up |")
    print("|---|---|--:|--:|---|--:|--:|")
    for row in rows:
        cells = (row.op, row.shape, f"{row.us:.2f}", f"{row.us / row.floor_us:.2f}", row.peer, f"{row.peer_us:.2f}")
        print("| " + " | ".join(cells) + f" | {row.speed_up:.2f} |")
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(row.speed_up for row in rows):.2f}")


def draw_chart(rows: list[Row], card: str, path: Path) -> None:
    import matplotlib.pyplot as plt  # only this option needs it

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fp4jit", "text.parse_math": False})
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.24 * len(rows)), layout="constrained")
    bars = axes.barh(
        [f"{row.op}  {row.shape}" for row in rows],
        [row.speed_up for row in rows],
        color=["#2a6fb0" if row.speed_up >= 1 else "#c8603a" for row in rows],
    )
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"Measured on an {card}", loc="left")
    axes.set_xlabel("best peer's time / fp4jit's time")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[2] / "build/bin/fp4jit")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups into this .svg or .png file")
    options = parser.parse_args()
    try:
        rows = read_table(options.table)
        card = measure(options.program, options.device, rows)
        print_table(rows, card)
        if options.chart:
            draw_chart(rows, card, options.chart)
    except (OSError, ValueError, ImportError, subprocess.CalledProcessError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
