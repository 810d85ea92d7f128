"""Triton's `dot_scaled`, compiled for gfx950, in the simulator with every rule on.

AMD tests Triton's operand layouts, selectors and wait states on real chips. So these kernels show that the simulator
reads the manual as the chip does, which our own kernels cannot.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reference import assert_product, bf16_bits, decode, from_bf16_bits, random_fp4

import fp4jit

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

RUN_KERNEL = Path(fp4jit.__file__).parents[2] / "bin" / "run_kernel"
pytestmark = [
    pytest.mark.usefixtures("simulator_compiler"),
    pytest.mark.skipif(not RUN_KERNEL.exists(), reason="needs run_kernel from the package's build folder"),
]

M, N, K = 128, 128, 768
TILE, TILE_K, WAVES = 64, 256, 4
ELEMENTS = {"e2m1": "u8", "e4m3": "u8", "bf16": "bf16", "fp16": "fp16"}


@triton.jit
def load_step(values, scales, rows, step, FORMAT: tl.constexpr, K: tl.constexpr, TILE_K: tl.constexpr):
    packing: tl.constexpr = 2 if FORMAT == "e2m1" else 1
    columns = step * (TILE_K // packing) + tl.arange(0, TILE_K // packing)
    blocks = step * (TILE_K // 32) + tl.arange(0, TILE_K // 32)
    return (
        tl.load(values + rows[:, None] * (K // packing) + columns[None, :]),
        tl.load(scales + rows[:, None] * (K // 32) + blocks[None, :]),
    )


@triton.jit
def product(
    a,
    a_scales,
    b,
    b_scales,
    c,
    A: tl.constexpr,
    B: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE: tl.constexpr,
    TILE_K: tl.constexpr,
):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for step in range(K // TILE_K):
        x, x_scales = load_step(a, a_scales, rows, step, A, K, TILE_K)
        w, w_scales = load_step(b, b_scales, columns, step, B, K, TILE_K)
        if A == "bf16" or A == "fp16":
            sums = tl.dot_scaled(x, None, A, w.T, w_scales, B, sums)
        else:
            sums = tl.dot_scaled(x, x_scales, A, w.T, w_scales, B, sums)
    tl.store(c + rows[:, None] * N + columns[None, :], sums)


def compile_product(a_format, b_format, side):
    from triton.backends.compiler import GPUTarget

    pointers = {"a": ELEMENTS[a_format], "a_scales": "u8", "b": ELEMENTS[b_format], "b_scales": "u8", "c": "fp32"}
    constants = {"A": a_format, "B": b_format, "N": N, "K": K, "TILE": TILE, "TILE_K": TILE_K}
    source = triton.compiler.ASTSource(
        product,
        {name: "*" + element for name, element in pointers.items()} | dict.fromkeys(constants, "constexpr"),
        constants,
        {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))},
    )
    return triton.compile(source, GPUTarget("hip", "gfx950", 64), {"num_warps": WAVES, "matrix_instr_nonkdim": side})


def random_operand(random, format, rows):
    """Its elements, its scales, and the values that they stand for."""
    codes, scales = random_fp4(random, (rows, K))
    if format == "e2m1":
        return codes, scales, decode(codes, scales)
    if format == "e4m3":
        codes = random.choice(np.setdiff1d(np.arange(256), [0x7F, 0xFF]), (rows, K))
        exponent, mantissa = codes >> 3 & 15, codes & 7
        magnitudes = np.where(exponent == 0, mantissa * 2.0**-9, (8 + mantissa) * 2.0 ** (exponent - 10))
        factors = 2.0 ** (scales.repeat(32, -1) - 127.0)
        return codes.astype(np.uint8), scales, np.where(codes < 128, magnitudes, -magnitudes) * factors
    values = random.standard_normal((rows, K))
    elements = bf16_bits(values) if format == "bf16" else values.astype(np.float16)
    return elements, scales, from_bf16_bits(elements) if format == "bf16" else elements


@pytest.fixture
def check_product(random, tmp_path, monkeypatch):
    """Holds a product to the reference, and gives the instructions of its code object."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    # Where the tests run on an AMD GPU, it gets these kernels too.
    device = os.environ.get("FP4JIT_TEST_DEVICE", "sim")

    def check(a_format, b_format, side):
        kernel = compile_product(a_format, b_format, side)
        (tmp_path / "code").write_bytes(kernel.asm["hsaco"])
        a, a_scales, a_values = random_operand(random, a_format, M)
        b, b_scales, b_values = random_operand(random, b_format, N)
        buffers = {"a": a, "a_scales": a_scales, "b": b, "b_scales": b_scales, "c": np.full((M, N), np.nan, np.float32)}
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        buffers["null"] = np.empty(0)
        for name, contents in buffers.items():
            contents.tofile(tmp_path / name)
        launch = map(str, (kernel.name, M // TILE, N // TILE, 64 * WAVES, kernel.metadata.shared))
        command = [RUN_KERNEL, device if device.startswith("hip") else "sim", "code", *launch, *buffers, "null"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert_product(np.fromfile(tmp_path / "c", np.float32).reshape(M, N), a_values, b_values)
        return [line.split(" ", 2)[2] for line in done.stdout.splitlines()]

    return check


def multiplies(instructions):
    return [text for text in instructions if text.startswith("v_mfma")]


@pytest.mark.parametrize("shape", ["16x16x128", "32x32x64"])
@pytest.mark.parametrize(
    ("a_format", "b_format", "fields"),
    # Triton makes B the first operand. E4M3 is format 0, which is not printed.
    [("e2m1", "e2m1", ["cbsz:4", "blgp:4"]), ("e4m3", "e2m1", ["cbsz:4"]), ("e2m1", "e4m3", ["blgp:4"])],
)
def test_the_scaled_mfma(check_product, a_format, b_format, fields, shape):
    found = multiplies(check_product(a_format, b_format, int(shape[:2])))
    assert {text.split()[0] for text in found} == {f"v_mfma_scale_f32_{shape}_f8f6f4"}
    assert all(re.findall(r"(?:cbsz|blgp):\d", text) == fields for text in found)


@pytest.mark.parametrize("shape", ["16x16x32", "32x32x16"])
@pytest.mark.parametrize(("a_format", "suffix"), [("bf16", "bf16"), ("fp16", "f16")])
def test_widening_and_the_16_bit_mfma(check_product, a_format, suffix, shape):
    instructions = check_product(a_format, "e2m1", int(shape[:2]))
    assert {text.split()[0] for text in multiplies(instructions)} == {f"v_mfma_f32_{shape}_{suffix}"}
    widenings = [text for text in instructions if text.startswith(f"v_cvt_scalef32_pk_{suffix}_fp4")]
    assert {text.partition("op_sel:")[2] for text in widenings} == {"", "[1,0,0]", "[0,1,0]", "[1,1,0]"}
