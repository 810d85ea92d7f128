"""Importing this skips a test file where PyTorch is missing."""

import pytest

torch = pytest.importorskip("torch")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on(device, *arrays):
    return [torch.from_numpy(array).to(device) for array in arrays]


def host(tensor):
    """Bytes stay bytes, and floats become doubles."""
    return (tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor.detach().double()).cpu().numpy()


def poisoned(*shape, device, dtype=torch.float32):
    return torch.full(shape, torch.nan, device=device, dtype=dtype)


def placer(device):
    return lambda array: torch.from_numpy(array).to(device)
