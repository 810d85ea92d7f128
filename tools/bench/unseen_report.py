"""The table, summary and chart of unseen.py."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from figures import Row, Run
from model_layers import layer_names
from peers import OURS, PRODUCT_ALONE
from report import (
    LOSS_COLOUR,
    TIE_COLOUR,
    WIN_COLOUR,
    chart,
    failure_lines,
    mean,
    number,
    ratio_of,
    table_head,
    table_line,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Anything closer to 1 is within the noise.
LOSS = 0.97
MANY_ROWS = 2048  # from here on, arithmetic is the limit


def grouped(rows: Sequence[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def by_op(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: row.problem.op)


def by_m(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return grouped(sorted(rows, key=lambda row: row.problem.m), lambda row: str(row.problem.m))


def untuned_over_tuned(row: Row) -> float | None:
    return ratio_of(row.ours.us, row.tuned.us) if row.tuned else None


def head_text(run: Run, peers: Sequence[str]) -> str:
    setting = ", ".join(f"{name} {value}" for name, value in run.setting.items())
    head = table_head(["op", "M x N x K", "layer", "variant"], ["fp4jit", *peers, "speed-up", "tuned"])
    return "\n".join([f"Microseconds per call, untuned, measured on an {run.card} ({setting}).", "", *head])


def row_text(row: Row) -> str:
    problem = row.problem
    variant = f"`{row.ours.note}` ({row.ours.origin})" if row.ours.us else ""
    words = [problem.op, problem.shape, layer_names().get((problem.n, problem.k), ""), variant]
    times = [number(figure.us) for figure in (row.ours, *row.peers.values())]
    speed_up = number(row.speed_up) if row.rivals else ""
    return table_line([*words, *times, speed_up, number(row.tuned.us) if row.tuned else ""])


def group_cells(rows: Sequence[Row]) -> list[str]:
    ratios = [row.speed_up for row in rows]
    worst = min(rows, key=lambda row: row.speed_up or 0)
    losses = sum(ratio < LOSS for ratio in ratios if ratio)
    return [str(len(rows)), number(mean(ratios)), f"{number(worst.speed_up)} ({worst.problem.shape})", str(losses)]


def speed_up_lines(run: Run) -> list[str]:
    rivals = list(run.rows[0].rivals)
    lines = ["", f"Speed-ups over {'the fastest of ' * (len(rivals) > 1)}{' and '.join(rivals)}:", ""]
    lines += table_head(["op", "M"], ["shapes", "geometric mean", "worst", f"below {LOSS}"])
    for op, rows in by_op(run.rows).items():
        lines += [table_line([op, m, *group_cells(group)]) for m, group in (by_m(rows) | {"all": rows}).items()]
    return lines


def product_alone_lines(rows: Sequence[Row]) -> list[str]:
    many = [row for row in rows if row.problem.m >= MANY_ROWS and PRODUCT_ALONE in row.peers]
    if not many:
        return []
    ratios: dict[str, dict[str, float | None]] = {}
    for row in many:
        for name, figure in ({f"{OURS} {row.problem.op}": row.ours} | row.rivals).items():
            ratios.setdefault(name, {})[row.problem.shape] = ratio_of(figure.us, row.peers[PRODUCT_ALONE].us)
    lines = ["", f"From M = {MANY_ROWS}, the time over that of {PRODUCT_ALONE}'s product alone:", ""]
    lines += table_head(["contestant"], ["shapes", "geometric mean", "worst"])
    for name, own in sorted(ratios.items(), key=lambda item: not item[0].startswith(OURS)):
        shape, worst = max(own.items(), key=lambda item: item[1] or float("inf"))
        lines.append(table_line([name, str(len(own)), number(mean(list(own.values()))), f"{number(worst)} ({shape})"]))
    return lines


def tuning_line(rows: Sequence[Row]) -> str:
    worst = max(rows, key=lambda row: untuned_over_tuned(row) or float("inf"))
    return (
        f"- Untuned time over tuned, on {len(rows)} problems: {number(mean([untuned_over_tuned(row) for row in rows]))}"
        f" in the geometric mean, and {number(untuned_over_tuned(worst))} at worst ({worst.problem})."
    )


def summary_text(run: Run) -> str:
    lines = [*(speed_up_lines(run) if run.rows[0].rivals else []), *product_alone_lines(run.rows), ""]
    if compared := [row for row in run.rows if row.tuned]:
        lines.append(tuning_line(compared))
    if held := [str(row.problem) for row in run.rows if row.ours.origin == "exact"]:
        lines.append(f"- Not untuned, since a database holds them: {', '.join(held)}.")
    if run.setting.get("problems", str(len(run.rows))) != str(len(run.rows)):
        lines.append(f"- The run was cut short after {len(run.rows)} of its {run.setting['problems']} problems.")
    return "\n".join(lines + failure_lines(run.rows))


def draw_points(op: str, rows: Sequence[Row], axes: "Axes") -> None:
    groups = by_m(rows)
    for place, group in enumerate(groups.values()):
        ratios = [row.speed_up for row in group if row.speed_up]
        places = [place + 0.5 * ((index + 0.5) / len(ratios) - 0.5) for index in range(len(ratios))]
        axes.scatter(places, ratios, s=14, color=[WIN_COLOUR if ratio >= 1 else LOSS_COLOUR for ratio in ratios])
        if middle := mean([row.speed_up for row in group]):
            axes.hlines(middle, place - 0.35, place + 0.35, color=TIE_COLOUR)
    axes.axhline(1, color=TIE_COLOUR, linewidth=0.6, linestyle="dashed")
    axes.set_xticks(range(len(groups)), list(groups))
    axes.set_xlabel("M")
    ratios_or_none = [row.speed_up for row in rows]
    worst = number(min(ratios_or_none, key=lambda ratio: ratio or 0))
    axes.set_title(f"{op}: geometric mean {number(mean(ratios_or_none))}, worst {worst}", loc="left", fontsize=9)


def draw_chart(run: Run, path: Path) -> None:
    if not run.rows[0].rivals:
        raise ValueError("the chart shows speed-ups over peers, and this run has no peers")
    ops = by_op(run.rows)
    with chart(path, 3.8) as figure:
        panels = figure.subplots(1, len(ops), sharey=True, squeeze=False)[0]
        for (op, rows), axes in zip(ops.items(), panels, strict=True):
            draw_points(op, rows, axes)
        panels[0].set_ylabel("the fastest peer's time / fp4jit's time")
        figure.suptitle(f"Untuned fp4jit against {' and '.join(run.rows[0].rivals)}, measured on an {run.card}")
        drawn = f"pool '{run.setting.get('pool')}', seed {run.setting.get('seed')}"
        figure.supxlabel(f"Each point is a model's layer ({drawn}); each bar is a geometric mean.", fontsize=9)
