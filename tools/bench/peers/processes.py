"""Runs the peers in child processes, so that a crash, a hang or a missing package costs only their own figures."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from figures import Figure, Problem

CONTEXT = multiprocessing.get_context("forkserver")


@dataclass
class Job:
    peer: str
    device: str
    problems: list[Problem]
    # The variants to time. Without them, the job compiles and checks every variant.
    labels: dict[Problem, list[str]] | None = None


@dataclass
class Outcome:
    problem: Problem
    label: str = ""
    us: float | None = None
    error: str = ""


def failure(peer: str, problem: Problem, label: str, error: Exception) -> Outcome:
    print(f"{peer}, {problem} {label}:\n{''.join(traceback.format_exception(error))}", file=sys.stderr, flush=True)
    return Outcome(problem, label, error=traceback.format_exception_only(error)[0].splitlines()[0][:200])


def preload() -> None:
    """Starts importing PyTorch, once for all children. That takes seconds and leaves the card alone."""
    CONTEXT.set_forkserver_preload(["torch", "triton"])
    multiprocessing.forkserver.ensure_running()


def child(job: Job, pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the peers' compilers print, and standard output is the table
    try:
        from peers import timing

        for outcome in timing.outcomes(job):
            pipe.send(outcome)
    except Exception as error:
        reason = failure(job.peer, job.problems[0], "", error).error
        for problem in job.problems:
            pipe.send(Outcome(problem, error=reason))
    pipe.close()


def run_jobs(jobs: Sequence[Job], width: int, seconds: float) -> Iterator[tuple[str, Outcome]]:
    """Yields each peer's outcomes. A job that dies or overruns adds an error for each of its problems."""

    def lost(job: Job, why: str) -> Iterator[tuple[str, Outcome]]:
        print(f"{job.peer}, {', '.join(map(str, job.problems))}: {why}", file=sys.stderr)
        return ((job.peer, Outcome(problem, error=why)) for problem in job.problems)

    deadline = time.monotonic() + seconds
    pending = list(jobs)
    running: dict[Connection, tuple[Job, BaseProcess]] = {}
    while (pending or running) and time.monotonic() < deadline:
        if pending and len(running) < width:
            reader, writer = CONTEXT.Pipe(duplex=False)
            started = CONTEXT.Process(target=child, args=(pending[0], writer), daemon=True)
            started.start()
            writer.close()
            running[reader] = pending.pop(0), started
            continue
        ready = wait(list(running), deadline - time.monotonic())
        for reader in [reader for reader in running if reader in ready]:
            job, process = running[reader]
            try:
                yield job.peer, reader.recv()
            except EOFError:
                process.join(max(0, deadline - time.monotonic()))
                if process.exitcode is not None:
                    del running[reader]
                if process.exitcode:
                    yield from lost(job, f"its process ended with status {process.exitcode}")
    for job, process in running.values():
        process.kill()
        pending.append(job)
    for _, process in running.values():
        process.join()
    for job in pending:
        yield from lost(job, f"not finished within the --timeout of {seconds:g} s")


class Contest:
    def __init__(self, device: str, seconds: float) -> None:
        self.device = device
        self.seconds = seconds
        self.passed: dict[tuple[str, Problem], list[str]] = defaultdict(list)
        self.errors: dict[tuple[str, Problem], str] = {}

    def screen(self, peers: Sequence[str], problems: Sequence[Problem], width: int) -> None:
        """Runs every variant once, in many processes. This fills the compilers' caches and finds wrong results."""
        # Problems that differ only in how A is rounded share their kernels.
        alike: dict[tuple[str, str], list[Problem]] = defaultdict(list)
        for problem in problems:
            alike[problem.format, problem.shape].append(problem)
        jobs = []
        for peer in peers:
            groups = [list(problems)] if peer == "cuBLAS" else alike.values()  # it compiles nothing
            jobs += [Job(peer, self.device, group) for group in groups]
        for peer, outcome in run_jobs(jobs, width, self.seconds):
            if outcome.error:
                self.errors.setdefault((peer, outcome.problem), outcome.error)
            else:
                self.passed[peer, outcome.problem].append(outcome.label)

    def time(self, peer: str, problems: Sequence[Problem]) -> dict[Problem, Figure]:
        """Times the variants that passed, alone on the card."""
        labels = {problem: self.passed[peer, problem] for problem in problems if self.passed[peer, problem]}
        jobs = [Job(peer, self.device, list(labels), labels)] if labels else []
        figures = {}
        for _, outcome in run_jobs(jobs, 1, self.seconds):
            if outcome.error:
                self.errors[peer, outcome.problem] = outcome.error
            else:
                figures[outcome.problem] = Figure(outcome.us, outcome.label)
        return {
            problem: figures.get(problem) or Figure(None, self.errors.get((peer, problem), "no variant fits the sizes"))
            for problem in problems
        }
