"""The table and summary of moe.py."""

import dataclasses
from collections.abc import Sequence

from figures import FP8_OPS, Figure, Layer, Row, Run
from peers import OURS
from peers.moe import FP8_CONTESTANTS
from report import failure_lines, mean, number, ratio_of, table_head, table_line
from suite import separate_name


def names_of(row: Row) -> list[str]:
    assert isinstance(row.problem, Layer)
    return [row.problem.model, row.problem.op, str(row.problem.m)]


def head_text(run: Run, peers: Sequence[str]) -> str:
    setting = ", ".join(f"{name} {value}" for name, value in run.setting.items())
    numbers = [OURS, "read floor", "over the floor", *peers, "separate best*", "speed-up"]
    title = (
        f"Microseconds per layer, measured on an {run.card} ({setting}). A figure marked * comes from a separate run. "
        "The read floor and the peer to beat are the fastest of either."
    )
    return "\n".join([title, "", *table_head(["model", "op", "tokens", "origin"], numbers)])


def row_text(row: Row) -> str:
    floor_us = row.lowest_floor_us
    floor = [number(floor_us) + ("" if floor_us == row.floor_us else "*"), ""] if floor_us else ["", ""]
    if floor_us and row.ours.us:
        floor[1] = number(row.ours.us / floor_us)
    peers = [number(figure.us) for figure in row.peers.values()]
    separate = f"{row.table_peer_us:.2f} ({row.table_peer})" if row.table_peer_us else ""
    speed_up = number(row.speed_up) if row.best_peer else ""
    return table_line([*names_of(row), row.ours.origin, number(row.ours.us), *floor, *peers, separate, speed_up])


def mean_lines(rows: Sequence[Row]) -> list[str]:
    contested = [row for row in rows if row.best_peer]
    if not contested:
        return ["- There is no speed-up, since no peer has a time on this model of card."]
    speed_up = mean([row.speed_up for row in contested])
    lines = [f"- Geometric mean of the {len(contested)} speed-ups: {number(speed_up)}"]
    if speed_up:
        lines[0] += f", so fp4jit takes {number(1 / speed_up)} times the best peer's time"
    if rows[0].peers and any(row.table_peer_us for row in rows):
        alone = [dataclasses.replace(row, table_peer_us=None).speed_up for row in contested]
        lines.append(f"- Over this run's peers alone: {number(mean(alone))}")
    return lines


def speed_up_text(row: Row, peers: dict[str, Figure], separate_us: float | None = None) -> str:
    contest = dataclasses.replace(row, peers=peers, table_peer_us=separate_us)
    if not contest.best_peer:
        return "failed" if peers else ""
    return f"{number(contest.speed_up)} ({contest.best_peer[1]})"


def fp8_lines(rows: Sequence[Row]) -> list[str]:
    lines = ["", "Speed-ups over the fastest peer of each kind:", ""]
    kinds = ["16-bit, in this run", "16-bit, in any run", "FP8 activations"]
    lines += table_head(["model", "op", "tokens"], kinds)
    for row in rows:
        fp8 = {name: figure for name, figure in row.peers.items() if name in FP8_CONTESTANTS}
        wide = {name: figure for name, figure in row.peers.items() if name not in fp8}
        cells = [speed_up_text(row, wide), speed_up_text(row, wide, row.table_peer_us), speed_up_text(row, fp8)]
        lines.append(table_line([*names_of(row), *cells]))
    return lines


def skew_ratio(figure: Figure) -> float | None:
    return ratio_of(figure.skewed_us, figure.us)


def skew_lines(rows: Sequence[Row]) -> list[str]:
    lines = ["", "With half of all slots on a tenth of the experts: the time, over that under uniform routing.", ""]
    lines += table_head(["model", "op", "tokens"], [OURS, *rows[0].peers])
    ratios = [[skew_ratio(figure) for figure in (row.ours, *row.peers.values())] for row in rows]
    lines += [table_line([*names_of(row), *map(number, own)]) for row, own in zip(rows, ratios, strict=True)]
    columns = list(zip(*ratios, strict=True))
    lines.append(table_line(["geometric mean", "", "", *(number(mean(column)) for column in columns)]))
    lines.append(table_line(["worst", "", "", *(number(max(column) if all(column) else None) for column in columns)]))
    return lines


def separate_lines(run: Run) -> list[str]:
    times = [[other.us.get(separate_name(row.problem)) for other in run.separate] for row in run.rows]
    if not any(map(any, times)):
        return []
    lines = [
        "",
        "Not from this run, and with 16-bit activations. These count above only if the card is the same model.",
        "",
    ]
    lines += table_head(["model", "op", "tokens"], [f"{other.peer}*" for other in run.separate])
    for row, own in zip(run.rows, times, strict=True):
        if any(own):
            lines.append(table_line([*names_of(row), *(number(us) if us else "" for us in own)]))
    labels = [f"- {other.peer}: {other.version}, for an {other.card}. {other.method}" for other in run.separate]
    return [*lines, "", *labels]


def summary_text(run: Run) -> str:
    lines = ["", *mean_lines(run.rows), *failure_lines(run.rows)]
    if len(run.rows) < int(run.setting.get("problems", 0)):
        lines.append(f"- The run was cut short after {len(run.rows)} of its {run.setting['problems']} problems.")
    if run.rows[0].problem.op in FP8_OPS:
        lines += fp8_lines(run.rows)
    if any(figure.skewed_us for row in run.rows for figure in (row.ours, *row.peers.values())):
        lines += skew_lines(run.rows)
    return "\n".join(lines + separate_lines(run))
