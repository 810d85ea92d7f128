"""A transformers Llama with our layers gives the logits of the same model on dequantised weights."""

import copy

import pytest
from reference import decode, quantize_mxfp4
from torch_support import host, needs_gpu, torch

from fp4jit.torch import swap_linears

transformers = pytest.importorskip("transformers")

# Of the logits' norm. The two models round differently in bf16, and quantising the weights moves them far more.
TOLERANCE = 0.02


def distance(got, want):
    return float((got.float() - want.float()).norm() / want.float().norm())


class Models:
    def __init__(self, device):
        sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = transformers.LlamaConfig(vocab_size=512, num_hidden_layers=2, use_cache=False, **sizes)
        self.device = device
        self.original = transformers.LlamaForCausalLM(config).to(device, torch.bfloat16).eval()
        self.ours, self.dequantised = copy.deepcopy(self.original), copy.deepcopy(self.original)
        swapped = swap_linears(self.ours)
        assert len(swapped) == 14
        for name in swapped:
            weight = self.dequantised.get_submodule(name).weight
            weight.data.copy_(torch.from_numpy(decode(*quantize_mxfp4(host(weight)))))

    def tokens(self, length=8):
        return torch.randint(512, (2, length), device=self.device)

    def check(self, how, tokens, logits):
        want = self.dequantised(tokens).logits
        error, unquantised = distance(logits, want), distance(self.original(tokens).logits, want)
        print(f"{how}: logits differ by {error:.4f}; those of the unquantised model by {unquantised:.4f}")
        assert error < TOLERANCE < unquantised / 3


@pytest.fixture
def models(device):
    with torch.no_grad():
        yield Models(device)


def test_eagerly(models):
    tokens = models.tokens()
    models.check("eager", tokens, models.ours(tokens).logits)


def test_under_torch_compile(models):
    compiled = torch.compile(models.ours, fullgraph=True, dynamic=True)
    for tokens in (models.tokens(8), models.tokens(5)):
        models.check("compiled", tokens, compiled(tokens).logits)


@needs_gpu
def test_under_a_graph(models):
    tokens = models.tokens()
    # With a full mask, transformers asks the GPU nothing while it is being captured.
    mask = torch.ones(2, 1, 8, 8, dtype=torch.bool, device=models.device).tril()
    models.ours(tokens, attention_mask=mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = models.ours(tokens, attention_mask=mask).logits
    for _ in range(2):
        tokens.copy_(models.tokens())
        logits.fill_(torch.nan)
        graph.replay()
        models.check("graph", tokens, logits)
