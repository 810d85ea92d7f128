"""The benchmark's problems and figures, and the files that hold them."""

import csv
import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from peers import PRODUCT_ALONE

OPS = ("mxfp4", "mxfp4-w4a16", "nvfp4", "nvfp4-w4a16")
FAST = "mxfp4-fast"  # the benchmarks' name for `mxfp4` with accumulate="fast"
FP8_OPS = ("mxfp4-w4a8", FAST)  # their peers have FP8 activations
COLUMNS = ("op", "m", "n", "k", "l", "read_floor_us", "best_peer", "best_peer_us")


@dataclass(frozen=True)
class Problem:
    op: str
    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def format(self) -> str:
        return self.op.partition("-")[0]

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}" + (f"x{self.batch}" if self.batch > 1 else "")

    def __str__(self) -> str:
        return f"{self.op} {self.shape}"


@dataclass(frozen=True, kw_only=True)
class Layer(Problem):
    """A mixture-of-experts layer: m is the number of tokens, n the hidden size and k the intermediate size."""

    model: str
    experts: int
    topk: int
    activation: str

    def __str__(self) -> str:
        return f"{self.op} {self.model} T={self.m}"


AnyProblem = TypeVar("AnyProblem", bound=Problem)


def keywords_of(op: str) -> dict[str, Any]:
    """What selects it in fp4jit's calls."""
    return {"op": "mxfp4", "accumulate": "fast"} if op == FAST else {"op": op}


def refuse_mixed_ops(ops: Sequence[str]) -> None:
    if len({op in FP8_OPS for op in ops}) > 1:
        raise ValueError(f"{' and '.join(FP8_OPS)} face other peers than the other ops; give them a run of their own")


def sharing_peers(problems: Iterable[AnyProblem]) -> list[list[AnyProblem]]:
    """Groups the problems that differ only in their FP8 op, so that their peers are timed once."""
    groups: dict[Problem, list[AnyProblem]] = {}
    for problem in problems:
        key = dataclasses.replace(problem, op=FP8_OPS[0]) if problem.op in FP8_OPS else problem
        groups.setdefault(key, []).append(problem)
    return list(groups.values())


@dataclass
class Figure:
    """A time and the variant that gave it, or else why there is no time."""

    us: float | None
    note: str = ""
    origin: str = ""  # how fp4jit chose the variant
    skewed_us: float | None = None  # a layer's time under skewed routing


@dataclass
class SeparateRun:
    """Our own times for a peer that the benchmark cannot run, by the problems' names."""

    peer: str
    card: str
    version: str
    method: str
    us: dict[str, float]


@dataclass
class Row:
    problem: Problem
    # From outside this run: the user's table, or the separate runs.
    table_floor_us: float | None = None
    table_peer: str = ""
    table_peer_us: float | None = None
    ours: Figure = field(default_factory=lambda: Figure(None, "not run"))
    floor_us: float | None = None
    peers: dict[str, Figure] = field(default_factory=dict)
    tuned: Figure | None = None  # where `ours` is untuned, and the two are compared

    @property
    def lowest_floor_us(self) -> float | None:
        return min(filter(None, (self.table_floor_us, self.floor_us)), default=None)

    @property
    def rivals(self) -> dict[str, Figure]:
        return {name: figure for name, figure in self.peers.items() if name != PRODUCT_ALONE}

    @property
    def best_peer(self) -> tuple[float, str] | None:
        times = {name: figure.us for name, figure in self.rivals.items()} | {f"{self.table_peer}*": self.table_peer_us}
        return min(((us, name) for name, us in times.items() if us), default=None)

    @property
    def speed_up(self) -> float | None:
        return self.best_peer[0] / self.ours.us if self.best_peer and self.ours.us else None


@dataclass
class Run:
    card: str
    rows: list[Row]
    separate: list[SeparateRun] = field(default_factory=list)
    setting: dict[str, str] = field(default_factory=dict)  # what repeats the run: its seed, and packages' versions


def parse_row(record: dict[str, str]) -> Row:
    if record["op"] not in OPS:
        raise ValueError(f"the op is '{record['op']}', not one of {', '.join(OPS)}")
    sizes = [int(record[name]) for name in "mnkl"]
    floor_us, peer_us = float(record["read_floor_us"]), float(record["best_peer_us"])
    if not all(number > 0 for number in (*sizes, floor_us, peer_us)):
        raise ValueError("sizes and times must be positive")
    return Row(Problem(record["op"], *sizes), floor_us, record["best_peer"], peer_us)


def read_table(path: Path) -> list[Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        reader = csv.reader(text.splitlines(), delimiter=max(",;\t", key=text.count))
        lines = [[cell.strip() for cell in cells] for cells in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read ({error}); save it as CSV in UTF-8") from error
    filled = [(number, cells) for number, cells in enumerate(lines, 1) if any(cells)]
    header = [name.lower() for name in filled[0][1]] if filled else []
    if not set(COLUMNS) <= set(header) or len(filled) < 2:
        raise ValueError(f"{path} must have the columns {','.join(COLUMNS)} and at least one row")
    rows = []
    for number, cells in filled[1:]:
        try:
            if len(cells) != len(header):
                raise ValueError(f"{len(cells)} cells under {len(header)} headings")
            rows.append(parse_row(dict(zip(header, cells, strict=True))))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from error
    return rows


def save_run(run: Run, path: Path) -> None:
    path.write_text(json.dumps(dataclasses.asdict(run), indent=1) + "\n")


def load_run(path: Path) -> Run:
    try:
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
        separate = [SeparateRun(**other) for other in saved.get("separate", [])]
        run = Run(saved["card"], [], separate, dict(saved.get("setting", {})))
        for row in saved["rows"]:
            peers = {name: Figure(**figure) for name, figure in row["peers"].items()}
            kind = Layer if "experts" in row["problem"] else Problem
            parts = {"problem": kind(**row["problem"]), "ours": Figure(**row["ours"]), "peers": peers}
            tuned = Figure(**row["tuned"]) if row.get("tuned") else None
            run.rows.append(Row(**(row | parts | {"tuned": tuned})))
        if not run.rows:
            raise ValueError("it has no rows")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file that --json wrote ({error!r})") from error
    return run
