// MXFP4 quantisation of activations without leaving bf16: each value becomes exactly the number that its code and
// scale stand for, which is what the tensor cores take.
#pragma once
#include "common/problem.hip"
#include "common/quantise.hip"
#include "nvidia/ptx.hip"

// bf16 bits, and the same number in both halves of a word.
CONSTEXPR u32 bf16_power_of_two(int exponent) { return (127 + exponent) << 7; }
CONSTEXPR u32 in_both_halves(u32 bits) { return bits * 0x00010001; }
constexpr u32 kBf16Sign = 0x8000;
constexpr u32 kBf16Infinity = 0x7F80;  // also the mask of the exponent
constexpr u32 kBf16Nan = 0x7FC0;
constexpr u32 kBf16OneAndAHalf = 0x0040;  // added to a power of two

// Keeps a trace of the dropped bits in the last place, so that later rounding to fewer bits is as from the given
// values.
DEVICE u32 bf16_pair_rounding_to_odd(float low, float high) {
  const auto sticky = [](u32 bits) { return bits | ((bits & 0xFFFF) + 0xFFFF); };
  return sticky(as_bits(low)) >> 16 | (sticky(as_bits(high)) & 0xFFFF0000);
}

DEVICE u32 fp16_to_bf16_rounding_to_odd(u32 pair) {
  return bf16_pair_rounding_to_odd(pair_value<DType::fp16>(pair, 0), pair_value<DType::fp16>(pair, 1));
}

// The largest magnitudes of two blocks, one in each half. Four neighbouring lanes hold 8 values of each.
DEVICE u32 largest_of_blocks(const Words<4>& first, const Words<4>& second) {
  const auto largest = [](const Words<4>& pairs) {
    return bf16_greater_magnitude(bf16_greater_magnitude(pairs[0], pairs[1]),
                                  bf16_greater_magnitude(pairs[2], pairs[3]));
  };
  const u32 a = largest(first);
  const u32 b = largest(second);
  u32 both = bf16_greater_magnitude(__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632));
  both = bf16_greater_magnitude(both, __shfl_xor_sync(kAllLanes, both, 1));
  both = bf16_greater_magnitude(both, __shfl_xor_sync(kAllLanes, both, 2));
  return both & ~in_both_halves(kBf16Sign);
}

// E2M1 keeps one mantissa bit, and bf16 seven. So x - 64x is rounded just where x has one bit left, ties to even, and
// adding 64x back is exact. Below the knee, at 1.5 scales, codes are evenly spaced: there the knee stands in for x.
template <Rule kScaleRule>
DEVICE u32 rounded_to_codes(u32 pair, u32 knee) {
  constexpr u32 kFour = in_both_halves(bf16_power_of_two(2));
  constexpr u32 kSixtyFour = in_both_halves(bf16_power_of_two(6));
  constexpr u32 kMinusSixtyFour = kSixtyFour | in_both_halves(kBf16Sign);
  // Only this rule lets a value reach 7 scales, from where it would round to 8.
  if constexpr (kScaleRule == Rule::floor) pair = bf16_lesser_magnitude(pair, multiply_pair<DType::bf16>(knee, kFour));
  const u32 guide = bf16_greater_magnitude(pair, knee);
  return bf16_fma(guide, kSixtyFour, bf16_fma(guide, kMinusSixtyFour, pair));
}

DEVICE void round_to_codes(Words<4>& first, Words<4>& second, u32 largest) {
  constexpr u32 kBump = mx_exponent_bump(kFp4Rule) >> 16;
  constexpr u32 kThreeEighths = in_both_halves(bf16_power_of_two(-2) + kBf16OneAndAHalf);
  constexpr u32 kLeastKnee = in_both_halves(0x0060);  // 1.5 * 2^-127, a subnormal
  const u32 four_scales = (largest + in_both_halves(kBump)) & in_both_halves(kBf16Infinity);
  const u32 knees = bf16_greater_magnitude(multiply_pair<DType::bf16>(four_scales, kThreeEighths), kLeastKnee);
  UNROLL for (int block = 0; block < 2; ++block) {
    const u32 knee = broadcast_half(knees, block);
    UNROLL for (int j = 0; j < 4; ++j) {
      u32& pair = (block == 0 ? first : second)[j];
      pair = rounded_to_codes<kFp4Rule>(pair, knee);
    }
  }
}

// 64x overflows from 2^122, so blocks from 2^120 are rounded 2^8 lower. Non-finite ones become NaN.
constexpr u32 kHugeMagnitude = bf16_power_of_two(120);

DEVICE u32 shrink_factor(u32 largest) { return in_both_halves(bf16_power_of_two(largest >= kHugeMagnitude ? -8 : 0)); }
DEVICE u32 restore_factor(u32 largest) {
  return in_both_halves(largest >= kBf16Infinity ? kBf16Nan : bf16_power_of_two(largest >= kHugeMagnitude ? 8 : 0));
}

template <typename Factor>
DEVICE void scale_blocks(Words<4> (&blocks)[4], const u32 (&largest)[2], Factor factor_for) {
  UNROLL for (int block = 0; block < 4; ++block) {
    const u32 factor = factor_for(largest[block / 2] >> block % 2 * 16 & 0xFFFF);
    UNROLL for (int j = 0; j < 4; ++j) blocks[block][j] = multiply_pair<DType::bf16>(blocks[block][j], factor);
  }
}

// Rounds a lane's 8 values of each of four blocks. The whole warp calls this.
DEVICE void round_to_mxfp4(Words<4> (&blocks)[4]) {
  const u32 largest[2] = {largest_of_blocks(blocks[0], blocks[1]), largest_of_blocks(blocks[2], blocks[3])};
  constexpr u32 kCarryIfHuge = in_both_halves(kBf16Sign - kHugeMagnitude);
  const bool huge = ((largest[0] + kCarryIfHuge) | (largest[1] + kCarryIfHuge)) & in_both_halves(kBf16Sign);
  const bool any_huge = __any_sync(kAllLanes, huge);

  u32 in_range[2] = {largest[0], largest[1]};
  if (__builtin_expect(any_huge, 0)) {
    scale_blocks(blocks, largest, [](u32 magnitude) { return shrink_factor(magnitude); });
    UNROLL for (int i = 0; i < 2; ++i) {
      const u32 factors = __byte_perm(shrink_factor(largest[i] & 0xFFFF), shrink_factor(largest[i] >> 16), 0x5410);
      in_range[i] = __vminu2(multiply_pair<DType::bf16>(largest[i], factors), in_both_halves(bf16_power_of_two(127)));
    }
  }
  UNROLL for (int i = 0; i < 2; ++i) round_to_codes(blocks[2 * i], blocks[2 * i + 1], in_range[i]);
  if (__builtin_expect(any_huge, 0))
    scale_blocks(blocks, largest, [](u32 magnitude) { return restore_factor(magnitude); });
}
