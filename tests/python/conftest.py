import numpy as np
import pytest

import fp4jit


@pytest.fixture(autouse=True, scope="session")
def simulator():
    fp4jit.configure(simulator=True)


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def device():
    """Where PyTorch's tensors go: a GPU if there is one, else the CPU and so the simulator."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    return "cuda" if torch.cuda.is_available() else "cpu"
