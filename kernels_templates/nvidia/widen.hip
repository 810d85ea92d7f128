// FP4 to 16-bit operands, two values an instruction. A code's bits, placed in the sign and the lowest exponent and
// highest mantissa bits of a 16-bit float, are its value times a constant, which the scale then undoes.
#pragma once
#include "common/numbers.hip"
#include "common/problem.hip"
#include "nvidia/ptx.hip"

static_assert(is_one_of(kWeightFormat, Format::mxfp4, Format::nvfp4) &&
              is_one_of(kAFormat, Format::mxfp4, Format::nvfp4));

// E8M0 scales need the range of bf16. E4M3 scales fit either type, so they follow the activations.
// Where they are FP4 too, the layout sm90-v1 widens more cheaply to bf16.
constexpr bool kNeedsBf16 =
    kWeightFormat == Format::mxfp4 ||
    (kAEncoding == AEncoding::wide ? kAType == DType::bf16
                                   : kAFormat == Format::mxfp4 || kWeightLayout == Layout::sm90_v1);
constexpr DType kOperandType = kNeedsBf16 ? DType::bf16 : DType::fp16;

// Undoing the whole constant would overflow for the largest E4M3 scale, so NVFP4 operands stay 2^7 too small.
CONSTEXPR float shortfall(Format format) { return format == Format::nvfp4 ? 0x1p7f : 1.0f; }
constexpr float kSumScale = shortfall(kWeightFormat) * (kAEncoding == AEncoding::wide ? 1.0f : shortfall(kAFormat));

// Where a code's bits belong, in both halves of a word.
constexpr u32 kBf16Field = 0x81C081C0;
constexpr u32 kFp16Field = 0x8E008E00;

// Pair j holds the word's values j and j + 4.
DEVICE Words<4> place_codes(u32 codes) {
  if constexpr (kOperandType == DType::bf16) {
    constexpr u32 kField = kBf16Field;
    const u32 low = select_bits(0x00770077, codes, codes << 6);
    const u32 high = select_bits(0x88008800, codes, codes >> 6);
    return {{low << 6 & kField, low << 2 & kField, high << 4 & kField, high & kField}};
  } else {
    constexpr u32 kField = kFp16Field;
    const u32 even = select_bits(0x07070707, codes, codes << 3);
    const u32 odd = select_bits(0x80808080, codes, codes >> 3);
    return {{even << 9 & kField, odd << 8 & kField, even << 1 & kField, odd & kField}};
  }
}

DEVICE void scale_pairs(Words<4>& pairs, u32 factor) {
  UNROLL for (int j = 0; j < 4; ++j) pairs[j] = multiply_pair<kOperandType>(pairs[j], factor);
}

// An E8M0 byte b asks for the factor 2^(b - 1), which bf16 holds up to this byte. The excess takes a second multiply.
constexpr int kLargestSingleFactor = 128;

DEVICE u32 excess_factor(u32 byte) {
  return byte == 255 ? 0x7FC07FC0 : (greater(byte, kLargestSingleFactor) - 1) * 0x00800080;
}

// Each gives the factors of two scales, one in each half: of the bytes in the halves of a word, or of its two low
// bytes.
DEVICE u32 e8m0_factors(u32 bytes) { return bytes * 0x80 + 0x3F003F00; }

DEVICE u32 e4m3_factors(u32 bytes) {
  const u32 scales = e4m3_pair_to_fp16(bytes & 0xFFFF);
  if constexpr (kOperandType == DType::fp16) return multiply_pair<DType::fp16>(scales, 0x58005800);  // 2^7
  return round_pair<DType::bf16>(pair_value<DType::fp16>(scales, 0) * 0x1p119f,
                                 pair_value<DType::fp16>(scales, 1) * 0x1p119f);
}

// The factor for the first (0) or second (1) 16 of 32 values, from their one E8M0 or two E4M3 bytes.
template <Format kFormat, bool kExcess>
DEVICE u32 scale_factor(u32 bytes, int half) {
  if constexpr (kFormat == Format::nvfp4) return broadcast_half(e4m3_factors(bytes), half);
  return e8m0_factors((kExcess ? lesser(bytes, kLargestSingleFactor) : bytes) * 0x00010001);
}

// Eight values of A.
DEVICE Words<4> widen_word(u32 codes, u32 scale_byte) {
  Words<4> pairs = place_codes(codes);
  scale_pairs(pairs, scale_factor<kAFormat, true>(scale_byte, 0));
  if constexpr (kAFormat == Format::mxfp4) scale_pairs(pairs, excess_factor(scale_byte));
  return pairs;
}

// The register operands of two matrix instructions: operand[atom] holds a word's pairs 2 * atom and 2 * atom + 1,
// the two rows in turn.
struct WideWord {
  Words<4> operand[2];

  METHOD u32& pair(int row, int j) { return operand[j / 2][j % 2 * 2 + row]; }
  METHOD void scale_row(int row, u32 factor) {
    UNROLL for (int j = 0; j < 4; ++j) pair(row, j) = multiply_pair<kOperandType>(pair(row, j), factor);
  }
};

// `factors` has one row's in each half.
DEVICE void scale_operand(Words<4>& operand, u32 factors) {
  UNROLL for (int i = 0; i < 4; ++i) operand[i] =
      multiply_pair<kOperandType>(operand[i], broadcast_half(factors, i % 2));
}
