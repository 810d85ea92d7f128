// Quantising, dequantising and repacking FP4 tensors, and quantising to FP8. docs/formats.md describes the formats.
// Inputs and outputs must not overlap. Every function throws Error for bad input, before it writes anything.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "fp4jit/types.hpp"

namespace fp4jit {

// An FP4 tensor [l, rows, k]. It lies in two buffers: codes, two to a byte, and one scale byte per block along K.
struct Fp4Shape {
  Format format = Format::mxfp4;
  std::int64_t rows = 0;
  std::int64_t k = 0;
  std::int64_t l = 1;
  Layout layout = Layout::plain;  // of the codes
  Layout scale_layout = Layout::plain;

  friend bool operator==(const Fp4Shape&, const Fp4Shape&) = default;
};

// The sizes of the two buffers, padding included. Both accept `native`.
FP4JIT_API std::size_t code_buffer_bytes(const Fp4Shape& shape);
FP4JIT_API std::size_t scale_buffer_bytes(const Fp4Shape& shape);

struct QuantiseOptions {
  DType dtype = DType::bf16;  // of the values
  std::optional<Rule> rule;   // default: `even` for MXFP4, `modelopt` for NVFP4
  float global_scale = 1.0F;  // NVFP4 alone: value = code * scale * global_scale
  // Optional, for device calls alone: replaces global_scale.
  const float* global_scale_device = nullptr;
  std::int64_t row_stride = kDense;  // bytes between rows of values; a batch is `rows` such rows
};

struct DequantiseOptions {
  DType dtype = DType::bf16;  // of the values
  float global_scale = 1.0F;  // NVFP4 alone
};

struct RepackOptions {
  Layout layout = Layout::native;  // of the output
  Layout scale_layout = Layout::native;
  bool column_major_scales = false;  // the input's plain scales are [l, blocks, rows]

  // Where these differ, the rows of gated weights change their order. Bring a bias into that order too.
  GateLayout gate_layout = GateLayout::halves;  // of the input
  GateLayout new_gate_layout = GateLayout::halves;
};

// Returns `shape` with each `native` layout resolved. Padding among the scales is set to zero.
FP4JIT_API Fp4Shape quantise(const Fp4Shape& shape, const void* values, void* codes, void* scales,
                             const QuantiseOptions& options = {});

// Writes dense values [l, rows, k].
FP4JIT_API void dequantise(const Fp4Shape& shape, const void* codes, const void* scales, void* values,
                           const DequantiseOptions& options = {});

// Copies a tensor into other layouts and returns its new shape, whose layouts are concrete: pass them to calls.
// To convert only the codes or only the scales, pass null for both pointers of the other part.
FP4JIT_API Fp4Shape repack(const Fp4Shape& shape, const void* codes, const void* scales, void* new_codes,
                           void* new_scales, const RepackOptions& options = {});

class Handle;

// The same for device memory: each enqueues one launch and returns at once. The first call for a combination of
// format, type and layouts compiles its kernel. Values and their row stride must be aligned to 16 bytes, and codes to
// one block: 16 bytes for MXFP4, 8 for NVFP4.
FP4JIT_API Fp4Shape quantise(const Handle& handle, const Fp4Shape& shape, const void* values, void* codes, void* scales,
                             const QuantiseOptions& options = {}, Stream stream = nullptr);
FP4JIT_API void dequantise(const Handle& handle, const Fp4Shape& shape, const void* codes, const void* scales,
                           void* values, const DequantiseOptions& options = {}, Stream stream = nullptr);
FP4JIT_API Fp4Shape repack(const Handle& handle, const Fp4Shape& shape, const void* codes, const void* scales,
                           void* new_codes, void* new_scales, const RepackOptions& options = {},
                           Stream stream = nullptr);

struct Fp8Options {
  DType dtype = DType::bf16;  // of the values
  Rule rule = Rule::token;
  float global_scale = 1.0F;  // Rule::static_scale alone: value = code * global_scale
  // Optional, for device calls alone: replaces global_scale.
  const float* global_scale_device = nullptr;
  std::int64_t row_stride = kDense;  // bytes between rows of values
};

// Quantises [rows, k] activations as `mxfp4_w4a8` does; k is a multiple of 32. `codes` takes a byte for each value.
// `scales` takes a float for each row under Rule::token, and a byte for each 32 values as MXFP8; under the static rule
// it is null. The device form is one launch, compiled for each k, and its pointers and row stride are aligned to 16
// bytes.
FP4JIT_API void quantize_fp8(std::int64_t rows, std::int64_t k, const void* values, void* codes, void* scales,
                             const Fp8Options& options = {});
FP4JIT_API void quantize_fp8(const Handle& handle, std::int64_t rows, std::int64_t k, const void* values, void* codes,
                             void* scales, const Fp8Options& options = {}, Stream stream = nullptr);

// The FP4 calls, spelled as in Python and the CLI.
using QuantizeOptions = QuantiseOptions;
using DequantizeOptions = DequantiseOptions;
inline Fp4Shape quantize(const Fp4Shape& shape, const void* values, void* codes, void* scales,
                         const QuantizeOptions& options = {}) {
  return quantise(shape, values, codes, scales, options);
}
inline void dequantize(const Fp4Shape& shape, const void* codes, const void* scales, void* values,
                       const DequantizeOptions& options = {}) {
  dequantise(shape, codes, scales, values, options);
}
inline Fp4Shape quantize(const Handle& handle, const Fp4Shape& shape, const void* values, void* codes, void* scales,
                         const QuantizeOptions& options = {}, Stream stream = nullptr) {
  return quantise(handle, shape, values, codes, scales, options, stream);
}
inline void dequantize(const Handle& handle, const Fp4Shape& shape, const void* codes, const void* scales, void* values,
                       const DequantizeOptions& options = {}, Stream stream = nullptr) {
  dequantise(handle, shape, codes, scales, values, options, stream);
}

}  // namespace fp4jit
