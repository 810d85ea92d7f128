"""Child processes that take one problem after another. A crash or a hang costs only the figure of whoever caused it."""

import contextlib
import dataclasses
import importlib
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from signal import SIGKILL

from figures import Figure, Problem

from peers.processes import CONTEXT


@dataclass
class Heat:
    """One problem and its contestants. Unless it is timed, they only compile and run once."""

    problem: Problem
    names: list[str]
    timed: bool
    tuned_database: Path | None = None
    figures: dict[str, Figure] = field(default_factory=dict)

    def rest(self) -> "Heat":
        """The same for the contestants that have no figure yet."""
        return dataclasses.replace(self, names=[name for name in self.names if name not in self.figures])


@dataclass
class Report:
    """A contestant's figure. Without one, it says whose kernel runs next; without a name too, that all do."""

    name: str | None
    figure: Figure | None = None


def serve(module: str, device: str, pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the peers' compilers print, and standard output is the table
    work = importlib.import_module(module)
    pipe.send(work.start(device))
    while True:
        for report in work.reports(pipe.recv()):
            pipe.send(report)
        pipe.send(None)


class Worker:
    def __init__(self, module: str, device: str) -> None:
        self.pipe, far_end = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=serve, args=(module, device, far_end), daemon=True)
        self.process.start()
        far_end.close()
        self.setting: dict[str, str] = {}
        self.suspect: str | None = None
        self.heard = time.monotonic()

    def give(self, heat: Heat) -> None:
        self.suspect, self.heard = None, time.monotonic()
        self.pipe.send(heat.rest())

    def listen(self, heat: Heat, seconds: float) -> bool:
        """Takes in what has come, and says whether the heat is over. Raises OSError if the process is lost."""
        alive = self.process.is_alive()
        try:
            while self.pipe.poll():
                message, self.heard = self.pipe.recv(), time.monotonic()
                if message is None:
                    return True
                if not isinstance(message, Report):
                    self.setting = message
                elif message.name and message.figure:
                    heat.figures[message.name] = message.figure
                else:
                    self.suspect = message.name
        except (EOFError, ConnectionError):
            self.process.join(seconds)
            alive = False
        if not alive:
            raise ChildProcessError(f"its process ended with status {self.process.exitcode}")
        if time.monotonic() >= self.heard + seconds:
            raise TimeoutError(f"no answer within the --timeout of {seconds:g} s")
        return False


def dismiss(workers: Sequence[Worker]) -> None:
    for worker in workers:
        # One that has made a process group of its own takes its compilers with it.
        with contextlib.suppress(ProcessLookupError):
            if worker.process.pid:
                os.killpg(worker.process.pid, SIGKILL)
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.pipe.close()


class Crew:
    """`module` does the work, in the children alone: `start(device)` returns the setting, `reports(heat)` runs one."""

    def __init__(self, module: str, device: str, seconds: float) -> None:
        self.module, self.device, self.seconds = module, device, seconds
        self.setting: dict[str, str] = {}
        self.idle: list[Worker] = []
        self.busy: dict[Worker, Heat] = {}

    def close(self) -> None:
        dismiss([*self.idle, *self.busy])
        self.idle, self.busy = [], {}

    def run(self, heats: Sequence[Heat], width: int) -> Iterator[Heat]:
        """Yields each heat when it is over. No more than `width` processes are left on the card."""
        dismiss(self.idle[width:])
        del self.idle[width:]
        pending = deque(heats)
        while pending or self.busy:
            while pending and len(self.busy) < width:
                worker = self.idle.pop() if self.idle else Worker(self.module, self.device)
                self.busy[worker] = pending.popleft()
                worker.give(self.busy[worker])
            deadline = min(worker.heard for worker in self.busy) + self.seconds
            signals = [signal for worker in self.busy for signal in (worker.pipe.fileno(), worker.process.sentinel)]
            wait(signals, max(0, deadline - time.monotonic()))
            for worker, heat in list(self.busy.items()):
                try:
                    if not worker.listen(heat, self.seconds):
                        continue
                    self.idle.append(worker)
                except OSError as error:
                    self.blame(worker, heat, str(error))
                del self.busy[worker]
                self.setting = worker.setting
                if worker in self.idle or not heat.rest().names:
                    yield heat
                else:
                    pending.appendleft(heat)

    def blame(self, worker: Worker, heat: Heat, why: str) -> None:
        if not worker.setting:
            raise ValueError(f"a process for {self.device} could not start: {why}")
        dismiss([worker])
        for name in [worker.suspect] if worker.suspect else heat.names:
            heat.figures.setdefault(name, Figure(None, why))
