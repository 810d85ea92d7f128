"""Starts ranks of engine.py, and gives them jobs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

HERE = Path(__file__).parent
PATIENCE_SECONDS = 1200

# These also keep vLLM on the loopback interface.
ON_THE_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_USE_AOT_COMPILE": "1",
}


def environment(folder, variables):
    """vLLM finds cpu_stand_ins as it does any plugin, by the record of an installed package."""
    record = folder / "cpu_stand_ins-1.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: cpu_stand_ins\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[vllm.general_plugins]\ncpu_stand_ins = cpu_stand_ins:register\n")
    path = os.pathsep.join(filter(None, [str(folder), str(HERE), os.environ.get("PYTHONPATH")]))
    inherited = {name: value for name, value in os.environ.items() if name != "FP4JIT_VLLM"}
    # All engines share vLLM's cache, since it takes long to learn about a kind of model.
    return inherited | ON_THE_CPU | {"PYTHONPATH": path, "VLLM_CACHE_ROOT": str(folder.parent / "vllm")} | variables


class Engine:
    def __init__(self, folder, ranks=1, **variables):
        self.folder, self.jobs, self.processes = folder, 0, []
        for rank in range(ranks):
            command = [sys.executable, HERE / "engine.py", str(rank), str(ranks)]
            with open(folder / f"output.{rank}", "w") as output:
                streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "text": True}
                self.processes.append(subprocess.Popen(command, env=environment(folder, variables), **streams))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.communicate()

    def attempt(self, model, probes=None, settings=None, reload=False, **options):
        """What each rank found. `probes` are inputs for layers, `settings` go to fp4jit, and `options` to vLLM."""
        if len(self.processes) > 1:
            options |= {
                "tensor_parallel_size": len(self.processes),
                "distributed_executor_backend": "external_launcher",
            }
        self.jobs += 1
        job = self.folder / f"job{self.jobs}"
        prompt = np.load(model / "input_ids.npy")[0].tolist()
        # Settings outlast a job, so each names all that any changes.
        cache = os.environ.get("FP4JIT_CACHE_DIR", self.folder.parent / "kernels")
        usual = {"databases": [], "no_compile": False, "cache_dir": str(cache)}
        fields = {"probes": probes or {}, "settings": usual | (settings or {}), "prompt": prompt, "options": options}
        torch.save(fields | {"model": str(model), "reload": reload}, job)
        for process in self.processes:
            print(job, file=process.stdin, flush=True)
        return [self._result(Path(f"{job}.{rank}")) for rank in range(len(self.processes))]

    def run(self, model, **options):
        """The first rank's findings, with all the ranks' under `ranks`."""
        ranks = self.attempt(model, **options)
        for found in ranks:
            assert not hasattr(found, "error"), found.error
        return SimpleNamespace(**vars(ranks[0]), ranks=ranks)

    def output(self):
        return (self.folder / "output.0").read_text()

    def _result(self, file):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not file.exists():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                raise RuntimeError(f"vLLM gave no answer:\n{self.output()[-5000:]}")
            time.sleep(0.1)
        log = Path(f"{file}.misses")
        misses = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        return SimpleNamespace(**torch.load(file), misses=misses)
