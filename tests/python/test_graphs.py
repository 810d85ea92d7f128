"""Under capture, scratch comes from PyTorch's pool. `pytest -s` prints the figures."""

import ctypes
import gc
import json
import subprocess
import sys

import numpy as np
import pytest
from moe_reference import assert_close, random_layer, random_routing
from reference import assert_product, decode, quantize_mxfp4, random_fp4
from torch_support import host, needs_gpu, on, placer, torch

import fp4jit
from fp4jit import Fp4Tensor, _frameworks
from fp4jit.torch import Linear, MoE

MB = 10**6
LAYERS = 32
BATCH_SIZES = [1, 2, 4, *range(8, 256, 8), *range(256, 513, 16)]  # vLLM's


def test_only_pytorch_lends_scratch():
    scratch = _frameworks.graph_scratch(torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)), 1000)
    assert (scratch.shape, scratch.dtype, scratch.requires_grad) == ((1000,), torch.uint8, False)
    assert _frameworks.graph_scratch(np.ones(2), 1000) is None


@pytest.fixture
def side_stream():
    """The default stream cannot be captured."""
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        yield
    torch.cuda.synchronize()


def captured(call, *arguments, pool=None):
    """Unlike torch.cuda.graph, it does not wait and empty the cache each time."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=pool)
    try:
        call(*arguments)
    finally:
        graph.capture_end()
    return graph


def held():
    """The bytes that PyTorch holds, and those that the driver has given to anything else."""
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    reserved = torch.cuda.memory_reserved()
    return np.array([reserved, total - free - reserved])


def captured_as_by_an_engine(call):
    pool = torch.cuda.graph_pool_handle()
    return [captured(call, m, pool=pool) for m in reversed(BATCH_SIZES) for _ in range(LAYERS)]


@pytest.fixture
def layer(side_stream):
    torch.manual_seed(1)
    dense = torch.nn.Linear(14336, 4096, bias=False, device="cuda", dtype=torch.bfloat16)
    return Linear.from_linear(dense, op="mxfp4")


@needs_gpu
def test_an_engines_graphs_share_their_scratch_and_leave_none(layer):
    assert len(BATCH_SIZES) == 51
    x = torch.randn(512, layer.in_features, device="cuda", dtype=torch.bfloat16)
    y = x.new_empty(512, layer.out_features)
    assert fp4jit.prepare(x, layer.fp4_weight, op="mxfp4").workspace_bytes > MB
    wanted = {m: layer(x[:m]).cpu() for m in BATCH_SIZES}

    def call(m):
        y[:m].copy_(layer(x[:m]))

    # Graphs take memory of the driver's too. These have as many nodes, and no scratch.
    bare_start = held()
    graphs = captured_as_by_an_engine(lambda m: [y[:m].fill_(node) for node in range(4)])
    for graph in graphs[::LAYERS]:
        graph.replay()
    bare = held() - bare_start
    del graphs, graph

    start = held()
    graphs = captured_as_by_an_engine(call)
    for m, graph in zip(reversed(BATCH_SIZES), graphs[::LAYERS], strict=True):
        y.fill_(torch.nan)
        graph.replay()
        assert torch.equal(y[:m].cpu(), wanted[m])
    alive = held() - start
    del graphs, graph
    gone = held() - start

    print(f"MB of [PyTorch, others]: bare graphs {bare / MB}, these {alive / MB}, afterwards {gone / MB}")
    assert 0 < alive[0] <= 100 * MB
    assert alive[0] + max(alive[1] - bare[1], 0) <= 100 * MB
    assert gone[0] <= 0
    assert gone[1] <= max(bare[1], 0) + 8 * MB


@needs_gpu
@pytest.mark.parametrize("way", ["gemm", "plan", "operator", "layer"])
def test_200_cycles_of_capture_and_destroy_lose_nothing(layer, way):
    x, b = torch.randn(512, layer.in_features, device="cuda", dtype=torch.bfloat16), layer.fp4_weight
    plan, wanted = fp4jit.prepare(x, b, op="mxfp4"), layer(x)
    y = torch.full_like(wanted, torch.nan)
    assert plan.workspace_bytes > MB
    call = {
        "gemm": lambda: fp4jit.gemm(x, b, out=y),
        "plan": lambda: plan(x, b, out=y),
        "operator": lambda: y.copy_(torch.ops.fp4jit.gemm(x, b.codes, b.scales, "mxfp4", b.layout, b.scale_layout)),
        "layer": lambda: y.copy_(layer(x)),
    }[way]

    def cycles(count):
        for _ in range(count):
            graph = captured(call)
            graph.replay()
            torch.cuda.synchronize()
            del graph
            torch.cuda.empty_cache()

    cycles(3)  # the driver keeps what it makes for its first graphs
    start = held()
    graph = captured(call)
    assert held()[0] - start[0] >= plan.workspace_bytes
    del graph
    cycles(200)
    lost = held() - start
    print(f"MB of [PyTorch, others] after 200 cycles through {way}: {lost / MB}")
    assert lost[0] <= 0
    assert lost[1] <= 8 * MB
    assert torch.equal(y, wanted)


@needs_gpu
def test_a_capture_that_pytorch_did_not_begin_gets_none_of_its_memory(layer):
    if torch.version.hip:
        pytest.skip("this begins a capture through CUDA's driver")
    x = torch.randn(512, layer.in_features, device="cuda", dtype=torch.bfloat16)
    plan = fp4jit.prepare(x, layer.fp4_weight, op="mxfp4")
    wanted = layer(x)
    y = torch.full_like(wanted, torch.nan)
    driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuStreamBeginCapture_v2(stream, 0) == 0
    plan(x, layer.fp4_weight, out=y)
    assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, ctypes.c_ulonglong(0)) == 0
    bystander = torch.zeros(plan.workspace_bytes, dtype=torch.uint8, device="cuda")
    assert driver.cuGraphLaunch(executable, stream) == 0
    assert torch.equal(y, wanted) and not bystander.any()
    assert driver.cuGraphExecDestroy(executable) == driver.cuGraphDestroy(graph) == 0


@needs_gpu
def test_split_k_is_right_after_the_pools_memory_served_others(random, side_stream):
    b = random_fp4(random, (64, 8192))
    weights, a = Fp4Tensor(*on("cuda", *b)), torch.randn(16, 8192, dtype=torch.bfloat16, device="cuda")
    explain = "explain --shape=16x64x8192 --out-dtype=fp32 --b-layout=plain --scale-layout=plain --variants --json"
    (listing,) = json.loads(subprocess.check_output([sys.executable, "-m", "fp4jit", *explain.split()]))
    # A cluster would need no counters.
    config = next(name for name in listing["variants"] if "split=1," not in name).replace(",cluster=1", "")
    plan = fp4jit.prepare(a, weights, out_dtype="fp32", config=config)
    out = torch.empty(16, 64, device="cuda")

    def call():
        # Freed at once, so that the scratch takes its place.
        torch.full([plan.workspace_bytes], 255, dtype=torch.uint8, device="cuda")
        plan(a, weights, out=out)

    graph = captured(call)
    for _ in range(3):
        a.normal_()
        out.fill_(torch.nan)
        graph.replay()
        assert_product(host(out), decode(*quantize_mxfp4(host(a))), decode(*b))


@needs_gpu
@pytest.mark.parametrize("tokens", [1, 34])
@pytest.mark.parametrize("way", ["moe", "module"])
def test_one_graph_serves_any_routing(random, side_stream, way, tokens):
    layer = random_layer(random, 5, 128, 64)
    module = MoE.from_experts(layer.experts(placer("cuda")))
    x = torch.randn(tokens, 128, dtype=torch.bfloat16, device="cuda")
    y, (ids, weights) = torch.empty_like(x), on("cuda", *random_routing(random, tokens, 5, 2))
    run = {
        "moe": lambda: fp4jit.moe(x, module.experts, ids, weights, op=module.op, out=y),
        "module": lambda: y.copy_(module(x, ids, weights)),
    }[way]
    size = fp4jit.moe_workspace_bytes(x, module.experts, 2, op=module.op)

    def call():
        # Freed at once, so that the scratch takes its place.
        torch.full([size], 255, dtype=torch.uint8, device="cuda")
        run()

    call()
    graph = captured(call)
    uneven = np.array([[1, -1]] + [[3, 5]] * (tokens - 1))
    uniform, new_weights = random_routing(random, tokens, 5, 2)
    for new_ids in (uneven, np.full_like(uneven, -1), uniform, np.full_like(uneven, 4), uneven):
        ids.copy_(torch.from_numpy(new_ids))
        weights.copy_(torch.from_numpy(new_weights))
        x.normal_()
        y.fill_(torch.nan)
        graph.replay()
        assert_close(host(y), layer(host(x), new_ids, new_weights))
