"""The benchmark's table and chart."""

import statistics
from pathlib import Path

from figures import Problem, Row, Run

# The shapes of GPU MODE's MXFP4 task.
LEADERBOARD = {
    Problem("mxfp4", 4, 2880, 512),
    Problem("mxfp4", 16, 2112, 7168),
    Problem("mxfp4", 32, 4096, 512),
    Problem("mxfp4", 32, 2880, 512),
    Problem("mxfp4", 64, 7168, 2048),
    Problem("mxfp4", 256, 3072, 1536),
}


def number(value: float | None) -> str:
    return "failed" if value is None else f"{value:.2f}"


def mean_speed_up(rows: list[Row]) -> float | None:
    """None if a row failed, since leaving it out could flatter the mean."""
    ratios = [row.speed_up for row in rows if row.speed_up]
    return statistics.geometric_mean(ratios) if len(ratios) == len(rows) else None


def row_cells(row: Row) -> list[str]:
    floor_us = row.lowest_floor_us
    over_floor = number(row.ours.us and row.ours.us / floor_us) + ("" if floor_us == row.floor_us else "*")
    peers = [number(figure.us) for figure in row.peers.values()]
    table = f"{row.table_peer_us:.2f} ({row.table_peer})"
    return [row.problem.op, row.problem.shape, number(row.ours.us), over_floor, *peers, table, number(row.speed_up)]


def table_text(run: Run) -> str:
    headings = ["op", "M x N x K (x L)", "fp4jit", "over the read floor", *run.rows[0].peers, "earlier best*"]
    lines = [
        f"Microseconds per call, measured on an {run.card}. A figure marked * comes from the table of earlier "
        "measurements, not from this run. The read floor and the peer to beat are the fastest of either.",
        "",
        "| " + " | ".join(headings) + " | speed-up |",
        "|---|---|" + "--:|" * (len(headings) - 1),
        *("| " + " | ".join(row_cells(row)) + " |" for row in run.rows),
        "",
        f"- Geometric mean of the {len(run.rows)} speed-ups: {number(mean_speed_up(run.rows))}",
    ]
    leaderboard = [row for row in run.rows if row.problem in LEADERBOARD]
    if {row.problem for row in leaderboard} == LEADERBOARD:
        lines.append(f"- On the six `mxfp4` leaderboard shapes: {number(mean_speed_up(leaderboard))}")
    failures: dict[tuple[str, str], list[str]] = {}
    for row in run.rows:
        for name, figure in {"fp4jit": row.ours, **row.peers}.items():
            if figure.us is None:
                failures.setdefault((name, figure.note), []).append(str(row.problem))
    for (name, why), problems in failures.items():
        where = "every problem" if len(problems) == len(run.rows) else ", ".join(problems)
        fallback = "" if name == "fp4jit" else " The earlier best stands in for it."
        lines.append(f"- {name} failed on {where}: {why.rstrip('.')}.{fallback}")
    return "\n".join(lines)


def draw_chart(run: Run, path: Path) -> None:
    import matplotlib.pyplot as plt  # only the chart needs it

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fp4jit", "text.parse_math": False, "font.size": 9})
    figure, axes = plt.subplots(figsize=(8.5, 1.3 + 0.22 * len(run.rows)), layout="constrained")
    ratios = [row.speed_up or 1 for row in run.rows]
    # Bars grow from a tie, so that a loss points left.
    colours = ["#2a6fb0" if ratio >= 1 else "#c8603a" for ratio in ratios]
    axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, (row, ratio) in enumerate(zip(run.rows, ratios, strict=True)):
        label = f"{number(row.speed_up)}  {row.best_peer[1]}"
        axes.annotate(label, (max(ratio, 1), place), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(ratios)), [str(row.problem) for row in run.rows])
    axes.axvline(1, color="#444444", linewidth=1)
    left, right = min(*ratios, 0.95) - 0.05, max(*ratios, 1.2)
    axes.set_xlim(left, right + 0.35 * (right - left))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"fp4jit against the fastest peer, measured on an {run.card}", loc="left")
    axes.set_xlabel("the peer's time / fp4jit's time (* marks a peer's time from an earlier run)")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
