// From accumulators straight to the output, where one warp has summed all of K.
#pragma once
#include "common/epilogue.hip"
#include "hopper/steps.hip"

// Of one row group: for each token group, rows 2g and 2g + 1 by tokens 2t and 2t + 1.
using Accumulators = float[4 * kTokenGroups];

constexpr bool kStoresDirectly = kSplitK == 1 && kWavesK == 1 && !kSwapped;

// Calls store(address, pair) with a lane's two adjacent outputs of each of its tokens.
template <typename Store>
DEVICE void for_own_pairs(const KernelArguments& args, const Epilogue& epilogue, const Accumulators& sums, int m, int n,
                          Store store) {
  constexpr int kPairWords = Epilogue::kBytes / 2;
  // Adding -0 changes nothing, not even a zero's sign.
  const float first_bias = args.bias ? epilogue.bias_at(n) : -0.0f;
  const float second_bias = args.bias ? epilogue.bias_at(lesser(n + 1, rows_n(args) - 1)) : -0.0f;
  const int own_token = lane_id() % 4 * 2;
  const int tokens_left = lesser(rows_m(args) - m, kTileM) - own_token;
  u8* const first = epilogue.address(m + own_token, n);
  UNROLL for (int tokens = 0; tokens < kTokenGroups; ++tokens) {
    const float* const own = sums + 4 * tokens;
    const Epilogue::Packed outputs =
        epilogue.outputs({{own[0], own[2], own[1], own[3]}}, {{first_bias, second_bias, first_bias, second_bias}});
    UNROLL for (int i = 0; i < 2; ++i) {
      Words<kPairWords> pair;
      UNROLL for (int word = 0; word < kPairWords; ++word) pair[word] = outputs[i * kPairWords + word];
      if (8 * tokens + i < tokens_left) store(first + (8 * tokens + i) * args.c_row_stride, pair);
    }
  }
}

// The warp's rows start at `first_row` of the output.
DEVICE void store_directly(const KernelArguments& args, const Epilogue& epilogue,
                           const Accumulators (&sums)[kRowGroups], int m, int first_row) {
  using Pair = Words<Epilogue::kBytes / 2>;
  const bool pairs_align = kCompiledN % 2 == 0 && epilogue.rows_align_to(sizeof(Pair));
  UNROLL for (int group = 0; group < kRowGroups; ++group) {
    const int n = first_row + 16 * group + lane_id() / 4 * 2;
    if (kCompiledN % kTileN != 0 && n >= rows_n(args)) continue;
    if (__builtin_expect(pairs_align, 1)) {
      for_own_pairs(args, epilogue, sums[group], m, n, [](u8* place, const Pair& pair) { at<Pair>(place) = pair; });
      continue;
    }
    for_own_pairs(args, epilogue, sums[group], m, n, [&](u8* place, const Pair& pair) {
      UNROLL for (int i = 0; i < 2; ++i) {
        if (n + i >= rows_n(args)) continue;
        if constexpr (Epilogue::kBytes == 4) {
          at<u32>(place + 4 * i) = pair[i];
        } else {
          at<u16>(place + 2 * i) = pair[0] >> 16 * i;
        }
      }
    });
  }
}
