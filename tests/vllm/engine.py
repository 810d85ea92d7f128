"""One rank of vLLM, which takes jobs in turn, since starting it costs far more than a tiny model does.

engine.py RANK RANKS      reads a job's file name from each line of input, and writes FILE.RANK
"""

import gc
import logging
import os
import sys
import traceback
from collections import Counter
from pathlib import Path

import torch
from vllm import LLM, SamplingParams, envs
from vllm.distributed import cleanup_dist_env_and_memory

import fp4jit

SMALL = {
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "max_model_len": 32,
    "max_num_seqs": 2,
    "max_num_batched_tokens": 32,
    "kv_cache_memory_bytes": 16 << 20,
    "gpu_memory_utilization": 0.02,
    "enable_prefix_caching": False,
    "compilation_config": {"custom_ops": ["none"]},
    "max_logprobs": -1,
    "logprobs_mode": "raw_logits",
}

calls = Counter()
messages = []


def count_calls(name):
    real = getattr(fp4jit._core, name)

    def counted(*arguments):
        calls[name] += 1
        return real(*arguments)

    setattr(fp4jit._core, name, counted)


def generate(llm, prompt):
    """The logits after each token of the prompt, and three more tokens."""
    wishes = SamplingParams(temperature=0, max_tokens=3, ignore_eos=True, logprobs=-1, prompt_logprobs=-1)
    calls.clear()
    (answer,) = llm.generate({"prompt_token_ids": prompt}, wishes, use_tqdm=False)
    rows = [*answer.prompt_logprobs[1:], *answer.outputs[0].logprobs]
    logits = torch.tensor([[row[token].logprob for token in sorted(row)] for row in rows])
    return {
        "logits": logits[: len(prompt)],
        "decoded_logits": logits[len(prompt) :],
        "tokens": list(answer.outputs[0].token_ids),
        "calls": dict(calls),
    }


@torch.inference_mode()
def look_inside(model, probes):
    outputs = {}
    for key, (name, *inputs) in probes.items():
        layer = model.get_submodule(name)
        output = layer.forward_modular(*inputs) if len(inputs) == 3 else layer(*inputs)
        outputs[key] = output[0] if isinstance(output, tuple) else output
    taken = {name: layer for name, layer in model.named_modules() if hasattr(layer, "fp4jit")}
    return {
        "outputs": outputs,
        "compile_key": envs.compile_factors().get("FP4JIT_VLLM"),
        "ops": {name: layer.fp4jit.op for name, layer in taken.items()},
        "parameters": {name: parameter.data for name, parameter in model.named_parameters()},
        "input_scales": {
            name: buffer.item() for name, buffer in model.named_buffers() if name.endswith(("x_global", "mid_global"))
        },
    }


def run(job, result):
    fp4jit.configure(miss_log=f"{result}.misses", **job["settings"])
    llm = LLM(job["model"], **SMALL | job["options"])
    try:
        found = generate(llm, job["prompt"])
        if job["options"].get("distributed_executor_backend") != "mp":
            found |= llm.apply_model(lambda model: look_inside(model, job["probes"]))[0]
        if job["reload"]:
            llm.collective_rpc("reload_weights")
        return found
    finally:
        llm.llm_engine.engine_core.shutdown()


def main(rank, ranks):
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    count_calls("gemm")
    count_calls("moe")
    # vLLM drops the handlers of its loggers when it starts, and keeps their filters.
    logging.getLogger("vllm.fp4jit").addFilter(lambda record: messages.append(record.getMessage()) or True)
    for job in map(str.strip, sys.stdin):
        result = Path(f"{job}.{rank}")
        if ranks > 1:
            # Through a file, so that no port is opened for the ranks to meet.
            torch.distributed.init_process_group("gloo", f"file://{job}.store", rank=rank, world_size=ranks)
        try:
            found = run(torch.load(job), result)
        except Exception:
            found = {"error": traceback.format_exc()}
        gc.collect()
        cleanup_dist_env_and_memory()
        found |= {"log": list(messages), "modules": [name for name in sys.modules if name.startswith("fp4jit")]}
        messages.clear()
        torch.save(found, f"{result}.part")
        Path(f"{result}.part").rename(result)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
