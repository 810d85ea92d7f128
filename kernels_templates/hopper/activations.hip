// Activations, from memory to the image that the tensor cores read. A step's image is two atoms in wgmma's 128-byte
// swizzle, each with one row of eight 16-byte chunks for every token:
//
//     atom a, chunk 2w + c  =  pair 2a + c of word w, for blocks 0 to 3        (pairs as in widen.hip)
//
// A thread owns one word (8 values) of all four blocks of a token. Its raw values land in the four chunks that it will
// write, so it converts in place and needs no barrier before that.
#pragma once
#include "hopper/round_mx.hip"
#include "hopper/steps.hip"
#include "hopper/widen.hip"

// Beside bf16 weights, an fp16 value is the sum of two bf16 values, and each has a plane of its own.
constexpr int kPlanes = kActivation == Activation::wide && kAType != kOperandType ? 2 : 1;
constexpr int kAtomBytes = kTileM * 128;
constexpr int kPlaneBytes = 2 * kAtomBytes;
constexpr int kImageBytes = kPlanes * kPlaneBytes;

DEVICE int image_offset(int token, int atom, int chunk) {
  return atom * kAtomBytes + token * 128 + (chunk ^ token % 8) * 16;
}

class ActivationWord {
 public:
  METHOD ActivationWord(const KernelArguments& args, const Tile& tile, int token, int step)
      : row_(activation_row(args, tile.batch, tile.m + token)), token_(token), k_(step * kStepK + 8 * word()) {}

  METHOD void request(u8* image) const {
    UNROLL for (int block = 0; block < 4; ++block) {
      const int k = k_ + 32 * block;
      u8* const place = image + own_chunk(block);
      if constexpr (kActivation == Activation::packed) {
        const u32 byte = misalignment(scale_of(block), 4);
        copy_or_zero<4>(place, row_.values + k / 2, k);
        copy_scale_word_or_zero<kAScaleLayout>(place + 4, scale_of(block) - byte, byte + 1, k);
      } else {
        copy_or_zero<16>(place, row_.values + 2 * k, k);
      }
    }
  }

  // The whole warp calls this, once its copies have landed; lanes that are not `live` only take part in shuffles.
  METHOD void convert(u8* landed, u8* image, float global_scale, bool live = true) const {
    Words<4> blocks[4] = {};
    if (live) {
      UNROLL for (int block = 0; block < 4; ++block) blocks[block] = read(landed + own_chunk(block), block);
    }
    if constexpr (kActivation == Activation::quantised) quantise(blocks, global_scale);
    if (!live) return;
    if constexpr (kPlanes == 2) {
      Words<4> remainders[4];
      UNROLL for (int i = 0; i < 16; ++i) split_fp16(blocks[i / 4][i % 4], remainders[i / 4][i % 4]);
      write(image + kPlaneBytes, remainders);
    }
    write(image, blocks);
  }

 private:
  // Widening gives the image's pairs (j, j + 4); 16-bit values come as neighbours (2j, 2j + 1).
  static constexpr bool kWidened =
      kActivation == Activation::packed || (kActivation == Activation::quantised && kFormat == Format::nvfp4);

  DEVICE int word() { return lane_id() % 4; }
  METHOD int own_chunk(int index) const { return image_offset(token_, index / 2, 2 * word() + index % 2); }

  METHOD const u8* scale_of(int block) const {
    return row_.scales + scale_column_offset<kAScaleLayout>(static_cast<u32>(k_ + 32 * block) / block_size(kFormat));
  }

  METHOD Words<4> read(u8* place, int block) const {
    if constexpr (kActivation == Activation::packed) {
      const Words<2> raw = at<Words<2>>(place);
      return widen_word(raw[0], raw[1] >> 8 * misalignment(scale_of(block), 4) & 0xFF);
    }
    return at<Words<4>>(place);
  }

  DEVICE void quantise(Words<4> (&blocks)[4], float global_scale) {
    if constexpr (kFormat == Format::nvfp4) {
      UNROLL for (int block = 0; block < 4; ++block) blocks[block] = round_to_nvfp4(blocks[block], global_scale);
    } else {
      if constexpr (kAType == DType::fp16) {
        UNROLL for (int i = 0; i < 16; ++i) blocks[i / 4][i % 4] = fp16_to_bf16_rounding_to_odd(blocks[i / 4][i % 4]);
      }
      round_to_mxfp4(blocks);
    }
  }

  // Two lanes share a block. Each quantises it with its own values first, and keeps that word.
  DEVICE Words<4> round_to_nvfp4(const Words<4>& own, float global_scale) {
    float values[16];
    UNROLL for (int j = 0; j < 4; ++j) {
      const u32 other = __shfl_xor_sync(kAllLanes, own[j], 1);
      UNROLL for (int half = 0; half < 2; ++half) {
        values[2 * j + half] = pair_value<kAType>(own[j], half);
        values[8 + 2 * j + half] = pair_value<kAType>(other, half);
      }
    }
    const QuantisedBlock<16> block = quantise_nv_block<Rule::vllm>(values, global_scale);
    return widen_word(block.codes[0], block.scale);
  }

  DEVICE void split_fp16(u32& pair, u32& remainder) {
    const float low = pair_value<DType::fp16>(pair, 0);
    const float high = pair_value<DType::fp16>(pair, 1);
    pair = round_pair<DType::bf16>(low, high);
    // An infinity has no remainder; the subtraction would make it NaN.
    const auto rest = [](float value, float kept) { return value == kept ? 0.0f : value - kept; };
    remainder = round_pair<DType::bf16>(rest(low, pair_value<DType::bf16>(pair, 0)),
                                        rest(high, pair_value<DType::bf16>(pair, 1)));
  }

  METHOD void write(u8* plane, const Words<4> (&blocks)[4]) const {
    UNROLL for (int j = 0; j < 4; ++j) {
      Words<4> chunk;
      UNROLL for (int block = 0; block < 4; ++block) {
        const Words<4>& pairs = blocks[block];
        chunk[block] = kWidened ? pairs[j] : __byte_perm(pairs[j / 2], pairs[2 + j / 2], j % 2 == 0 ? 0x5410 : 0x7632);
      }
      at<Words<4>>(plane + own_chunk(j)) = chunk;
    }
  }

  Row row_;
  int token_;
  int k_;
};

DEVICE float global_scale_if_used(const KernelArguments& args) {
  return kFormat == Format::nvfp4 && kActivation == Activation::quantised ? activation_global_scale(args) : 1.0f;
}
