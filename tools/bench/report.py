"""The table and chart of compare.py, and the parts that other reports share."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from figures import Row, Run
from suite import LEADERBOARD

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

WIN_COLOUR, LOSS_COLOUR, TIE_COLOUR = "#2a6fb0", "#c8603a", "#444444"


def number(value: float | None) -> str:
    return "failed" if value is None else f"{value:.2f}"


def mean(ratios: Sequence[float | None]) -> float | None:
    """None if a ratio is missing, since leaving it out could flatter the mean."""
    return statistics.geometric_mean(filter(None, ratios)) if all(ratios) else None


def ratio_of(us: float | None, other_us: float | None) -> float | None:
    return us / other_us if us and other_us else None


def table_line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def table_head(words: Sequence[str], numbers: Sequence[str]) -> list[str]:
    return [table_line([*words, *numbers]), "|" + "---|" * len(words) + "--:|" * len(numbers)]


def failure_lines(rows: Sequence[Row]) -> list[str]:
    failures: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        for name, figure in {"fp4jit": row.ours, "Tuned fp4jit": row.tuned, **row.peers}.items():
            if figure and figure.us is None:
                failures.setdefault((name, figure.note), []).append(str(row.problem))
    lines = []
    for (name, why), problems in failures.items():
        where = "every problem" if len(problems) == len(rows) else ", ".join(problems)
        replaced = name in rows[0].rivals and any(row.best_peer for row in rows if str(row.problem) in problems)
        fallback = " The other peers stand in for it." if replaced else ""
        lines.append(f"- {name} failed on {where}: {why.rstrip('.')}.{fallback}")
    return lines


def row_cells(row: Row) -> list[str]:
    floor_us = row.lowest_floor_us
    over_floor = number(floor_us and row.ours.us and row.ours.us / floor_us) + ("" if floor_us == row.floor_us else "*")
    peers = [number(figure.us) for figure in row.peers.values()]
    table = f"{row.table_peer_us:.2f} ({row.table_peer})" if row.table_peer_us else ""
    return [row.problem.op, row.problem.shape, number(row.ours.us), over_floor, *peers, table, number(row.speed_up)]


def means_text(rows: Sequence[Row]) -> str:
    text = number(mean([row.speed_up for row in rows]))
    if rows[0].peers and any(row.table_peer_us for row in rows):
        alone = [dataclasses.replace(row, table_peer_us=None).speed_up for row in rows]
        text += f"; over this run's peers alone: {number(mean(alone))}"
    return text


def separate_lines(run: Run) -> list[str]:
    lines = ["", "Measured separately, not in this run. These count above only if the card is the same model.", ""]
    lines += table_head(["op", "M x N x K (x L)"], [f"{other.peer}*" for other in run.separate])
    for problem in (row.problem for row in run.rows):
        times = [other.us.get(str(problem)) for other in run.separate]
        lines.append(table_line([problem.op, problem.shape, *(number(us) if us else "" for us in times)]))
    labels = [f"- {other.peer}: {other.version}, on an {other.card}. {other.method}" for other in run.separate]
    return [*lines, "", *labels]


def table_text(run: Run) -> str:
    numbers = ["fp4jit", "over the read floor", *run.rows[0].peers, "separate best*", "speed-up"]
    lines = [
        f"Microseconds per call, measured on an {run.card}. A figure marked * comes from a separate measurement, "
        "not from this run. The read floor and the peer to beat are the fastest of either.",
        "",
        *table_head(["op", "M x N x K (x L)"], numbers),
        *(table_line(row_cells(row)) for row in run.rows),
        "",
        f"- Geometric mean of the {len(run.rows)} speed-ups: {means_text(run.rows)}",
    ]
    leaderboard = [row for row in run.rows if row.problem in LEADERBOARD]
    if {row.problem for row in leaderboard} == set(LEADERBOARD):
        lines.append(f"- On the six `mxfp4` leaderboard shapes: {means_text(leaderboard)}")
    lines += failure_lines(run.rows)
    if run.separate:
        lines += separate_lines(run)
    return "\n".join(lines)


@contextlib.contextmanager
def chart(path: Path, inches_high: float) -> Iterator["Canvas"]:
    """A figure to draw on, which is then saved. The same figures give the same file."""
    import matplotlib.figure  # only charts need it

    style = {"svg.fonttype": "none", "svg.hashsalt": "fp4jit", "text.parse_math": False, "font.size": 9}
    with matplotlib.rc_context(style | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = matplotlib.figure.Figure(figsize=(8.5, inches_high), layout="constrained")
        yield figure
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_chart(run: Run, path: Path) -> None:
    with chart(path, 1.3 + 0.22 * len(run.rows)) as figure:
        draw_bars(run, figure.subplots())


def draw_bars(run: Run, axes: "Axes") -> None:
    ratios = [row.speed_up or 1 for row in run.rows]
    # Bars grow from a tie, so that a loss points left.
    colours = [WIN_COLOUR if ratio >= 1 else LOSS_COLOUR for ratio in ratios]
    axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, (row, ratio) in enumerate(zip(run.rows, ratios, strict=True)):
        label = f"{number(row.speed_up)}  {row.best_peer[1] if row.best_peer else ''}"
        axes.annotate(label, (max(ratio, 1), place), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(ratios)), [str(row.problem) for row in run.rows])
    axes.axvline(1, color=TIE_COLOUR, linewidth=1)
    left, right = min(*ratios, 0.95) - 0.05, max(*ratios, 1.2)
    axes.set_xlim(left, right + 0.35 * (right - left))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.set_title(f"fp4jit against the fastest peer, measured on an {run.card}", loc="left")
    axes.set_xlabel("the peer's time / fp4jit's time (* marks a peer's time from a separate run)")
