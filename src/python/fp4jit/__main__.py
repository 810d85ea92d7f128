"""Starts the programs that the package holds."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PACKAGE = Path(__file__).absolute().parent


def _run(program: str) -> NoReturn:
    path = _PACKAGE / "bin" / program
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(path, [program, *sys.argv[1:]])


def _offer_pip_nvrtc() -> None:
    """PyTorch's CUDA wheels bring NVRTC, which the program cannot know of."""
    if os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or Path("/usr/local/cuda").exists():
        return
    for folder in sys.path:
        for library in Path(folder).glob("nvidia/*/lib/libnvrtc.so*"):
            os.environ["CUDA_HOME"] = str(library.parents[1])
            return


def main() -> NoReturn:
    _offer_pip_nvrtc()
    _run("fp4jit")


def fetch_hiprtc() -> NoReturn:
    _run("fp4jit-fetch-hiprtc")


def fetch_nvrtc() -> NoReturn:
    _run("fp4jit-fetch-nvrtc")


if __name__ == "__main__":
    main()
