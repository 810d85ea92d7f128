// What the host and device forms of fp4jit/tensors.hpp share, and tensors that own their bytes.
#pragma once

#include <cstdint>

#include "base/arithmetic.hpp"
#include "core/layouts.hpp"
#include "core/numbers.hpp"
#include "core/problem.hpp"
#include "fp4jit/tensors.hpp"

namespace fp4jit {

constexpr std::int64_t blocks_per_row(const Fp4Shape& shape) { return shape.k / block_size(shape.format); }

constexpr Fp4Shape with_layouts(Fp4Shape shape, Layout layout, Layout scale_layout) {
  shape.layout = layout;
  shape.scale_layout = scale_layout;
  return shape;
}

// Of one batch, with all padding. Stacked scales have no bytes of one batch alone.
constexpr std::int64_t code_matrix_bytes(const Fp4Shape& shape) { return shape.rows * (shape.k / 2); }
inline std::int64_t scale_matrix_bytes(const Fp4Shape& shape) {
  return is_stacked(shape.scale_layout) ? 0 : scale_bytes(shape.scale_layout, shape.rows, blocks_per_row(shape));
}

// How many rows a batch's scales lie beyond those of the batch before, in one matrix. 0 unless they are stacked.
inline std::int64_t stacked_rows(const Fp4Shape& shape) { return is_stacked(shape.scale_layout) ? shape.rows : 0; }

// As far as kernels read: an input's scales may lack the padding rows of their last batch.
std::size_t input_scale_bytes(const Fp4Shape& shape);

// Where a block's scale lies in its buffer.
std::int64_t scale_at(const Fp4Shape& shape, std::int64_t batch, std::int64_t row, std::int64_t block);

// One row in the order of K, whatever the layouts. Rows count on through the batches.
struct Fp4Row {
  explicit Fp4Row(const Fp4Shape& shape) : codes(shape.k / 2), scales(blocks_per_row(shape)) {}

  // Each leaves out a part whose buffer is null.
  void read(const Fp4Shape& shape, const void* code_buffer, const void* scale_buffer, std::int64_t line);
  void write(const Fp4Shape& shape, void* code_buffer, void* scale_buffer, std::int64_t line) const;

  Bytes codes;
  Bytes scales;
};

// A checked call of quantise: concrete layouts, and no option left to a default.
struct Quantisation {
  Fp4Shape shape;
  Rule rule = Rule::even;
  std::int64_t row_stride = 0;
};

// Each throws for what is wrong with a call of that name. check_repack returns the output's shape.
// The target, which the host's calls lack, decides what `native` stands for.
Quantisation check_quantise(const Fp4Shape& shape, const void* values, const void* codes, const void* scales,
                            const QuantiseOptions& options, const Target* target = nullptr);
void check_dequantise(const Fp4Shape& shape, const void* codes, const void* scales, const void* values,
                      const DequantiseOptions& options);
Fp4Shape check_repack(const Fp4Shape& shape, const void* codes, const void* scales, const void* new_codes,
                      const void* new_scales, const RepackOptions& options, const Target* target = nullptr);

struct Fp4Tensor {
  Fp4Shape shape;
  Bytes codes;
  Bytes scales;
};

// Zeros. Resolves `native`.
Fp4Tensor make_fp4_tensor(const Fp4Shape& shape);
Fp4Tensor quantised(const Fp4Shape& shape, const void* values, const QuantiseOptions& options = {});
Fp4Tensor repacked(const Fp4Tensor& tensor, Layout layout, Layout scale_layout);

// Sets every padding byte among the scales to NaN, so that a kernel which uses one is found out.
void poison_padding(const Fp4Shape& shape, Bytes& scales);

}  // namespace fp4jit
