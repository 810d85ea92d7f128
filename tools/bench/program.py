"""Runs the fp4jit program."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from figures import Problem

Result = dict[str, Any]


@dataclass(frozen=True)
class Program:
    path: Path
    device: str

    def run(self, command: str, problems: Sequence[Problem], *options: str) -> dict[Problem, Result]:
        """The results for problems of one op. The program says on standard error why one is missing or has no time."""
        words = [str(self.path), command, "--json", f"--device={self.device}", f"--op={problems[0].op}", *options]
        words += [f"--shape={problem.shape}" for problem in problems]
        done = subprocess.run(words, stdout=subprocess.PIPE, check=False)
        if not done.stdout.strip():
            raise ValueError(f"`{self.path.name} {command}` ended with status {done.returncode} and no results")
        return {Problem(r["op"], r["m"], r["n"], r["k"], r["l"]): r for r in json.loads(done.stdout)}


def add_program_options(parser: argparse.ArgumentParser, device: str) -> None:
    built = Path(__file__).resolve().parents[2] / "build/bin/fp4jit"
    parser.add_argument("--program", type=Path, default=built, help="the fp4jit program; default: the one in build/")
    parser.add_argument("--device", default=device, help=f"default: {device}")
