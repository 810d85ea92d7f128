"""The vLLM plugin; docs/vllm.md is its manual. vLLM calls `register` in each of its processes."""

import logging
import os

VARIABLE = "FP4JIT_VLLM"
ACCUMULATE_VARIABLE = "FP4JIT_VLLM_ACCUMULATE"
FP8_VARIABLE = "FP4JIT_VLLM_FP8_ACTIVATIONS"
KNOWN_VERSION = "0.36.0"

# vLLM prints what is logged under its own name.
log = logging.getLogger("vllm.fp4jit")


def register() -> None:
    wish = os.environ.get(VARIABLE, "")
    if wish in ("", "0"):
        return
    if wish not in ("1", "force"):
        raise ValueError(f"{VARIABLE} is {wish!r}; expected 1, 0 or force")
    from vllm import __version__ as version

    # After a plus comes the name of a build, as in 0.36.0+rocm720.
    if version.partition("+")[0] != KNOWN_VERSION:
        unknown = f"fp4jit knows vLLM {KNOWN_VERSION}, and this is {version}"
        if wish != "force":
            log.warning("%s, so it takes no layer. Set %s=force to try anyway.", unknown, VARIABLE)
            return
        log.warning("%s. It goes on because %s=force; check the model's answers.", unknown, VARIABLE)
    from . import configs, loading

    configs.register()
    loading.hook()
