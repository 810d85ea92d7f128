"""These tests need vLLM, and fp4jit installed beside it: `.ci/run vllm` sees to both."""

import os
import sys
from pathlib import Path

import pytest

# For the references in float64.
sys.path.append(str(Path(__file__).parent.parent / "python"))
pytest.register_assert_rewrite("engines", "judges", "moe_reference")

from engines import ON_THE_CPU, Engine  # noqa: E402

# Some tests import vLLM here.
os.environ.update(ON_THE_CPU)


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("engine"), FP4JIT_VLLM="1") as started:
        yield started


@pytest.fixture
def exported():
    """The folder of checkpoints that the real exporters wrote."""
    if not os.environ.get("FP4JIT_CHECKPOINTS_DIR"):
        pytest.skip("FP4JIT_CHECKPOINTS_DIR is not set")
    return Path(os.environ["FP4JIT_CHECKPOINTS_DIR"])
