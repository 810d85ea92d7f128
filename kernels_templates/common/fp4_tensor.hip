// Blocks of an FP4 tensor whose sizes are known only at run time. The generator defines kFormat.
#pragma once
#include "common/layouts.hip"
#include "common/numbers.hip"
#include "common/utility_arguments.hip"

constexpr int kBlock = block_size(kFormat);
using BlockCodes = Words<kBlock / 8>;

// The matrix of this workgroup's batch.
template <Layout kOfCodes, Layout kOfScales>
struct Fp4Matrix {
  const Fp4Buffers& buffers;
  int blocks;

  using Bits = typename CodeTiling<kOfCodes>::Bits;
  static constexpr u32 kBlockWords = kBlock / 8;
  static constexpr u32 kChunkBlocks = 32 / kBlock;

  METHOD u8* code_place(u32 row, u32 byte) const {
    return buffers.codes + group_y() * buffers.code_batch_stride +
           code_row_offset<kOfCodes>(row, blocks * (kBlock / 2)) + code_byte_offset<kOfCodes>(byte);
  }

  // Where bits are moved, only words stay together.
  METHOD u32& chunk_word(u32 row, u32 block, u32 word) const {
    return *reinterpret_cast<u32*>(code_place(row, block / kChunkBlocks * 16 + 4 * word));
  }

  METHOD BlockCodes codes(u32 row, u32 block) const {
    if constexpr (!Bits::kAny) return *reinterpret_cast<BlockCodes*>(code_place(row, block * (kBlock / 2)));
    Words<4> chunk;
    UNROLL for (u32 word = 0; word < 4; ++word) chunk[word] = chunk_word(row, block, word);
    chunk = Bits::restored(chunk);
    BlockCodes own;
    UNROLL for (u32 i = 0; i < kBlockWords; ++i) own[i] =
        block % kChunkBlocks == 0 ? chunk[i] : chunk[4 - kBlockWords + i];
    return own;
  }

  // Where blocks share their words, the call for the first stores them all.
  template <typename CodesOfBlock>
  METHOD void store_codes(u32 row, u32 block, CodesOfBlock codes_of) const {
    if constexpr (!Bits::kAny) {
      *reinterpret_cast<BlockCodes*>(code_place(row, block * (kBlock / 2))) = codes_of(block);
    } else if (block % kChunkBlocks == 0) {
      Words<4> chunk;
      UNROLL for (u32 i = 0; i < kChunkBlocks; ++i) {
        const BlockCodes own = codes_of(block + i);
        UNROLL for (u32 word = 0; word < kBlockWords; ++word) chunk[i * kBlockWords + word] = own[word];
      }
      chunk = Bits::moved(chunk);
      UNROLL for (u32 word = 0; word < 4; ++word) chunk_word(row, block, word) = chunk[word];
    }
  }

  METHOD u8& scale(u32 row, u32 block) const {
    return buffers.scales[group_y() * buffers.scale_batch_stride +
                          scale_row_offset<kOfScales>(group_y() * buffers.stacked_rows + row, blocks) +
                          scale_column_offset<kOfScales>(block)];
  }

  METHOD void widen(u32 row, u32 block, float global_scale, float (&values)[kBlock]) const {
    const BlockCodes words = codes(row, block);
    const float factor = scale_value<kFormat>(scale(row, block)) * global_scale;
    UNROLL for (int i = 0; i < kBlock; ++i) values[i] = e2m1_value(words[i / 8] >> (i % 8 * 4)) * factor;
  }
};

template <DType kType>
using BlockValues = Words<kType == DType::fp32 ? kBlock : kBlock / 2>;

template <DType kType>
DEVICE void load_values(const u8* row, u32 block, float (&values)[kBlock]) {
  const BlockValues<kType> words = reinterpret_cast<const BlockValues<kType>*>(row)[block];
  UNROLL for (int i = 0; i < kBlock; ++i) {
    if constexpr (kType == DType::fp32) {
      values[i] = as_float(words[i]);
    } else {
      values[i] = pair_value<kType>(words[i / 2], i % 2);
    }
  }
}
