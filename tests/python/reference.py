"""The formats in NumPy, written from docs/formats.md and sharing no code with the library."""

import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
BLOCK = {"mxfp4": 32, "nvfp4": 16}


def bf16_bits(values):
    return (np.ascontiguousarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def from_bf16_bits(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def random_fp4(random, shape, format="mxfp4"):
    *leading, k = shape
    codes = random.integers(0, 256, (*leading, k // 2), dtype=np.uint8)
    low, high = (124, 130) if format == "mxfp4" else (0x28, 0x48)
    return codes, random.integers(low, high, (*leading, k // BLOCK[format]), dtype=np.uint8)


def decode(codes, scales, format="mxfp4"):
    scales = scales.astype(np.int32)
    if format == "mxfp4":
        factors = 2.0 ** (scales - 127)
    else:
        exponent, mantissa = scales >> 3, scales & 7
        factors = np.where(exponent == 0, mantissa * 2.0**-9, (8 + mantissa) * 2.0 ** (exponent - 10))
    values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)]
    return values * factors.repeat(BLOCK[format], -1)


def quantize_mxfp4(values, rule="even"):
    blocks = values.astype(np.float64).reshape(*values.shape[:-1], -1, 32)
    half_fraction, exponent = np.frexp(abs(blocks).max(-1))
    bump = {"even": half_fraction >= 0.875, "rceil": half_fraction > 0.75, "floor": False}[rule]
    scales = np.maximum(0, exponent + 124 + bump)
    scaled = (blocks * 2.0 ** (127 - scales[..., None])).reshape(values.shape)
    even_first = np.array([0, 2, 4, 6, 1, 3, 5, 7])
    codes = even_first[abs(abs(scaled)[..., None] - E2M1[even_first]).argmin(-1)] + 8 * np.signbit(scaled)
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype(np.uint8), scales.astype(np.uint8)


def _e4m3(codes):
    exponent, mantissa = codes.astype(np.int32) >> 3 & 15, codes & 7
    magnitudes = np.where(exponent == 0, mantissa * 2.0**-9, (8 + mantissa) * 2.0 ** (exponent - 10))
    return np.where(codes < 128, magnitudes, -magnitudes)


def quantize_fp8(values, rule="token", scale=None):
    """Codes and scales of finite values. As the rules say, a value is multiplied by its scale's reciprocal in fp32."""
    values = np.asarray(values, np.float32)
    if rule == "token":
        scales = factors = np.maximum(abs(values).max(-1, keepdims=True) / np.float32(448), np.float32(1 / 229376))
    elif rule == "static":
        scales = factors = np.float32(scale)
    else:
        largest = abs(values).reshape(*values.shape[:-1], -1, 32).max(-1)
        half_fraction, exponent = np.frexp(largest)
        bump = (half_fraction > 0.875) & (rule == "rceil")
        scales = np.where(largest == 0, 0, np.maximum(0, exponent + 118 + bump)).astype(np.uint8)
        factors = (2.0 ** (scales - 127.0)).astype(np.float32).repeat(32, -1)
    magnitudes = np.minimum(abs(values * (np.float32(1) / factors)), 448).astype(np.float64)
    steps = 2.0 ** np.maximum(np.frexp(magnitudes)[1] - 4, -9)
    codes = np.searchsorted(_e4m3(np.arange(127)), np.rint(magnitudes / steps) * steps)
    return (codes + 128 * np.signbit(values)).astype(np.uint8), scales


def decode_fp8(codes, scales):
    """Scales that are bytes are MXFP8's."""
    return _e4m3(codes) * ((2.0 ** (scales - 127.0)).repeat(32, -1) if scales.dtype == np.uint8 else scales)


def through_fp8(values, rule="token", scale=None):
    return decode_fp8(*quantize_fp8(values, rule, scale))


def aiter_codes(codes):
    n, j = np.indices(codes.shape)
    shuffled = np.empty(codes.size, np.uint8)
    shuffled[n // 16 * 16 * codes.shape[1] + j // 16 * 256 + n % 16 * 16 + j % 16] = codes
    return shuffled.reshape(codes.shape)


def sm90_codes(codes):
    """As docs/formats.md describes the layout."""
    places = np.array([6, 7, 8, 15, 2, 3, 4, 11, 28, 29, 30, 5, 0, 1, 26, 9]).reshape(4, 1, 1, 4)
    places = np.concatenate([places, places ^ 16], axis=2)
    bits = np.unpackbits(codes, bitorder="little").reshape(-1, 4, 4, 2, 4).astype(np.int64)
    moved = (bits << places).sum((1, 3, 4)).astype("<u4").view(np.uint8).reshape(codes.shape)
    n, j = np.indices(codes.shape)
    in_tile = n % 16 // 2 * 64 + j % 16 // 4 * 16 + j // 16 % 2 * 8 + n % 2 * 4 + j % 4
    shuffled = np.empty(codes.size, np.uint8)
    shuffled[n // 16 * 16 * codes.shape[1] + j // 32 * 512 + in_tile] = moved
    return shuffled.reshape(codes.shape)


def sm90_scales(scales):
    r, c = np.indices(scales.shape)
    shuffled = np.empty(scales.size, np.uint8)
    shuffled[r // 16 * 16 * scales.shape[1] + c // 2 * 32 + r % 16 // 2 * 4 + c % 2 * 2 + r % 2] = scales
    return shuffled.reshape(scales.shape)


def aiter_scales(scales, padding=0):
    r, c = np.indices(scales.shape)
    rows, columns = -(-scales.shape[0] // 256) * 256, -(-scales.shape[1] // 8) * 8
    shuffled = np.full(rows * columns, padding, np.uint8)
    shuffled[r // 32 * 32 * columns + c // 8 * 256 + c % 4 * 64 + r % 16 * 4 + c // 4 % 2 * 2 + r // 16 % 2] = scales
    return shuffled.reshape(rows, columns)


def blocked_scales(scales):
    r, c = np.indices(scales.shape)
    rows, columns = -(-scales.shape[0] // 128) * 128, -(-scales.shape[1] // 4) * 4
    shuffled = np.zeros(rows * columns, np.uint8)
    shuffled[(r // 128 * columns // 4 + c // 4) * 512 + r % 32 * 16 + r // 32 % 4 * 4 + c % 4] = scales
    return shuffled.reshape(rows, columns)


def assert_product(got, a, b, *, alpha=1.0, bias=0.0, mantissa_bits=23, fp8_cores=False):
    """Holds `got` to the documented error bound, or to the looser one of FP8 tensor cores."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64).swapaxes(-1, -2)
    want = alpha * (a @ b) + bias
    sums = (16 + a.shape[-1] / 8 + fp8_cores * 272 / 8192 * 2**24) * abs(alpha) * (abs(a) @ abs(b))
    bound = 2.0**-mantissa_bits * abs(want) + 2.0**-24 * (sums + abs(want))
    assert got.shape == want.shape
    assert (abs(got - want) <= bound).all(), f"the largest error is {abs(got - want).max()}"
