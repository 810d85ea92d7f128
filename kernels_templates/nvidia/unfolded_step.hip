// One warp's step of the family `wgmma8` where scales span more than FP8 holds: in bf16, which holds them all.
// It is rare, so it is short rather than fast.
#pragma once
#include "nvidia/fp8_widen.hip"
#include "nvidia/images.hip"
#include "nvidia/mma_sync.hip"
#include "nvidia/row_factors.hip"

// The first (0) or second (1) two bytes of a word, times `scale`.
template <bool kIsE5m2>
DEVICE u32 scaled_bf16_pair(u32 bytes, int which, float scale) {
  const u32 halves =
      kIsE5m2 ? __byte_perm(bytes, 0, which == 0 ? 0x1404 : 0x3424) : e4m3_pair_to_fp16(bytes >> 16 * which);
  const auto value = [&](int half) {
    return pair_value<DType::fp16>(halves, half) * (kIsE5m2 ? kUnfold : 1.0f) * scale;
  };
  return round_pair<DType::bf16>(value(0), value(1));
}

// Of this lane's block.
DEVICE float scale_of_token(const Tile& tile, int step, int token, const RowFactors& factors) {
  if (!kFoldsMxfp4 || factors.is_folded(token)) return 1.0f;
  const u8* const tail = tile.inputs.a + i64{tile.input_row(token)} * kTakenRowBytes + kSteps * kStepK;
  return e8m0_value(tail[4 * step + lane_id() % 4]);
}

// Of this lane's block, in a row of an image.
DEVICE u32 word_in_image(u8* image, int row, int word) {
  const u32 byte = word_in_step(lane_id() % 4, word);
  return at<u32>(image + image_offset(row, 0, byte / 16) + byte % 16);
}

// The low bytes of `scales` are what each row's weights still lack.
DEVICE void add_unfolded_step(const Tile& tile, int step, const Fp8Weights& weights, u32 scales, u8* image,
                              const RowFactors& factors, Accumulators& sums) {
  Words<4> wide[8];
  UNROLL for (int i = 0; i < 8 * 4; ++i) {
    const int row = i % 2;
    const float scale = e8m0_value(byte_of(scales, row));
    wide[i / 4][i % 4] = scaled_bf16_pair<true>(weights.word(row, i / 4), i / 2 % 2, scale);
  }
  // Registers are indexed by constants, so the sums pass by the first four.
#pragma unroll 1
  for (int group = 0; group < kTokenGroups; ++group) {
    const int token = 8 * group + lane_id() / 4;
    const float scale = scale_of_token(tile, step, token, factors);
    float own[4] = {sums[0], sums[1], sums[2], sums[3]};
    UNROLL for (int i = 0; i < 8; ++i) {
      const u32 bytes = word_in_image(image, token, i);
      mma(own, wide[i], scaled_bf16_pair<kFoldsMxfp4>(bytes, 0, scale), scaled_bf16_pair<kFoldsMxfp4>(bytes, 1, scale));
    }
    constexpr int kOthers = 4 * kTokenGroups - 4;
    UNROLL for (int i = 0; i < kOthers; ++i) sums[i] = sums[i + 4];
    UNROLL for (int i = 0; i < 4; ++i) sums[kOthers + i] = own[i];
  }
}
