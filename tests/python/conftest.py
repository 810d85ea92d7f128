import json
import os
import subprocess
import sys

import numpy as np
import pytest

import fp4jit


@pytest.fixture(autouse=True, scope="session")
def simulator():
    fp4jit.configure(simulator=True)


@pytest.fixture(scope="session")
def simulator_compiler():
    """A machine that tests its GPU need not have one."""
    if os.environ.get("FP4JIT_TEST_DEVICE", "sim").startswith("sim"):
        return
    listing = subprocess.check_output([sys.executable, "-m", "fp4jit", "devices", "--device=sim", "--json"])
    if json.loads(listing)[0]["compiler"] == "none":
        pytest.skip("the simulator needs hipRTC")


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def device(request):
    """Where PyTorch's tensors go: a GPU if there is one, else the CPU and so the simulator."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    if torch.cuda.is_available():
        return "cuda"
    request.getfixturevalue("simulator_compiler")
    return "cpu"
