"""Sends PyTorch's and fp4jit's work to a device that is named as for the fp4jit program."""

import re

import torch

import fp4jit


def select_device(device: str) -> None:
    if device == "sim":
        fp4jit.configure(simulator=True)
        return
    named = re.fullmatch(r"(hip|cuda):(\d+)", device)
    if not named:
        raise SystemExit(f"--device must be hip:N, cuda:N or sim, not {device}")
    if int(named[2]) >= torch.cuda.device_count() or (named[1] == "hip") != bool(torch.version.hip):
        raise SystemExit(f"PyTorch {torch.__version__} sees no {device}; it must be a build for that GPU")
    torch.cuda.set_device(int(named[2]))
