// The epilogue's second half: rounds a tile's values, and knows where each belongs in C.
// Its columns count outputs, of which a gated tile has half as many as it has rows of weights.
#pragma once
#include "common/quantise_fp8.hip"
#include "common/scheduler.hip"
#include "common/transform.hip"

class OutputSink {
 public:
  static constexpr int kBytes = kOutType == DType::fp32 ? 4 : 2;
  using Packed = Words<kBytes>;

  // Walks down one column of an unswapped product, for a kernel that stores from its registers.
  struct Cursor {
    u8* place;
    i64 row_stride;
    int rows_left;

    METHOD bool has(int row) const { return row < rows_left; }
    METHOD u8* at(int row) const { return place + row * row_stride; }
    METHOD void advance(int rows) {
      place += rows * row_stride;
      rows_left -= rows;
    }
  };

  METHOD OutputSink(const KernelArguments& args, const Tile& tile)
      : tile_(tile), c_(Scheduler::output_of(args, tile)), row_stride_(args.c_row_stride) {}

  DEVICE Packed pack(const Quad& values) { return rounded<kOutType>(values.value); }

  METHOD const u8* matrix() const { return c_; }
  METHOD bool rows_align_to(int bytes) const { return (reinterpret_cast<u64>(c_) | row_stride_) % bytes == 0; }

  // In an unswapped product.
  METHOD u8* address(int row, int column) const {
    return c_ + tile_.output_row(row) * row_stride_ + static_cast<i64>(tile_.first_output() + column) * kBytes;
  }
  METHOD Cursor cursor(int row, int column) const { return {address(row, column), row_stride_, tile_.rows() - row}; }

  // From an output that exists, whose column is a multiple of 4, as far as the row reaches.
  METHOD void store(int row, int column, const Quad& values) const {
    const int n = tile_.first_output() + column;
    // A swapped product is written transposed.
    const i64 column_stride = kSwapped ? row_stride_ : kBytes;
    u8* const first = c_ + (kSwapped ? 0 : tile_.output_row(row) * row_stride_) + n * column_stride;
    const Packed packed = pack(values);
    const bool whole = (!kSwapped && kCompiledN % 4 == 0) || n + 4 <= tile_.n_end;
    if (whole && column_stride == kBytes && reinterpret_cast<u64>(first) % sizeof(Packed) == 0) {
      *reinterpret_cast<Packed*>(first) = packed;
      return;
    }
    UNROLL for (int i = 0; i < 4; ++i) {
      if (whole || n + i < tile_.n_end) store_one(first + i * column_stride, packed, i);
    }
  }

  // Quantises C for the layer's next product. The whole wave calls this, and
  // neighbouring lanes bring the quads of one block.
  METHOD void store_quantised(const ExpertArguments& experts, bool exists, int row, int column, Quad values) const {
    constexpr int kBlock = block_size(kWeightFormat);
    u32 largest = largest_magnitude_bits(values.value);
    UNROLL for (int lanes = 1; lanes < kBlock / 4; lanes *= 2) largest =
        greater(largest, from_other_lane(largest, lanes));
    if (!exists) return;
    if constexpr (kQuantisesToFp8) {
      const auto block = quantise_fp8_block<kRule>(values.value, largest, static_reciprocal(experts));
      UNROLL for (int i = 0; i < 4; ++i) values.value[i] = block.value(i);
      store_block(experts, row, column, values, block.codes[0], block.scale);
    } else {
      const auto block = quantise_block<kWeightFormat, activation_rule(kWeightFormat, kFp4Rule)>(
          values.value, largest, kWeightFormat == Format::nvfp4 ? *experts.c_global_scale : 1.0f);
      UNROLL for (int i = 0; i < 4; ++i) values.value[i] = block.value<kWeightFormat>(i);
      store_block(experts, row, column, values, block.codes[0], block.scale);
    }
  }

  DEVICE float static_reciprocal(const ExpertArguments& experts) {
    return kRule == Rule::static_scale ? 1.0f / *experts.c_global_scale : 1.0f;
  }

 private:
  // Four outputs, as their codes or as the values that those stand for.
  METHOD void store_block(const ExpertArguments& experts, int row, int column, const Quad& values, u32 codes,
                          u32 scale) const {
    if constexpr (kPassedType == DType::bf16) {
      *reinterpret_cast<Packed*>(address(row, column)) = pack(values);
      return;
    }
    constexpr int kBlock = block_size(kWeightFormat);
    constexpr int kBlocks = kCompiledN / (kGated ? 2 : 1) / kBlock;
    const u32 n = tile_.first_output() + column;
    u8* const line = c_ + tile_.output_row(row) * row_stride_;
    if constexpr (kPassedType == DType::fp4) *reinterpret_cast<u16*>(line + n / 2) = codes;
    if constexpr (kPassedType == DType::fp8) *reinterpret_cast<u32*>(line + n) = codes;
    if (kRule != Rule::static_scale && n % kBlock == 0)
      experts.c_scale[i64{tile_.output_row(row)} * kBlocks + n / kBlock] = scale;
  }

  DEVICE void store_one(u8* address, const Packed& packed, int index) {
    if constexpr (kBytes == 4) {
      *reinterpret_cast<u32*>(address) = packed[index];
    } else {
      *reinterpret_cast<u16*>(address) = packed[index / 2] >> (index % 2 * 16);
    }
  }

  const Tile& tile_;
  u8* c_;
  i64 row_stride_;
};
