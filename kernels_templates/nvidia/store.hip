// From accumulators straight to the output. A lane holds two adjacent outputs of each of its tokens.
#pragma once
#include "nvidia/warp_epilogue.hip"

// An expert's tile can have far fewer rows than it has room for. Asking seldom lets neighbouring outputs overlap.
DEVICE bool are_all_stored(const Tile& tile, int first_token, int token_groups) {
  return kGrouped && token_groups != 0 && token_groups % 4 == 0 && first_token + 8 * token_groups >= tile.rows();
}

template <bool kAsPairs, int kSums>
DEVICE void store_two_columns(const Epilogue& epilogue, const float (&sums)[kSums], int first_token, int column,
                              const ColumnTerms (&terms)[2]) {
  constexpr int kBytes = OutputSink::kBytes;
  OutputSink::Cursor cursor = epilogue.sink.cursor(first_token + lane_id() % 4 * 2, column);
  UNROLL for (int tokens = 0; tokens < kSums / 4; ++tokens, cursor.advance(8)) {
    if (are_all_stored(epilogue.tile, first_token, tokens)) break;
    const float* const own = sums + 4 * tokens;
    Quad values;
    UNROLL for (int i = 0; i < 4; ++i) values.value[i] =
        epilogue.transform.with_terms(own[i % 2 * 2 + i / 2], terms[i % 2]);
    const Epilogue::Packed outputs = OutputSink::pack(values);
    UNROLL for (int i = 0; i < 2; ++i) {
      const u32 first = outputs[i * kBytes / 2];
      const u32 second = kBytes == 4 ? outputs[i * kBytes / 2 + kBytes / 4] : first >> 16;
      store_if<(kAsPairs ? 2 : 1) * kBytes>(cursor.has(i), cursor.at(i), first, second);
      if constexpr (!kAsPairs)
        store_if<kBytes>(cursor.has(i) && epilogue.tile.has_column(column + 1), cursor.at(i) + kBytes, second);
    }
  }
}

// Where gate and up rows alternate, a lane's two columns make one output.
template <int kSums>
DEVICE void store_gated_column(const Epilogue& epilogue, const float (&sums)[kSums], int first_token, u32 column,
                               const ColumnTerms (&terms)[2]) {
  const Transform& transform = epilogue.transform;
  float reciprocal = 1.0f;
  if constexpr (kRequantises) reciprocal = OutputSink::static_reciprocal(experts_of(epilogue.arguments));
  OutputSink::Cursor cursor = epilogue.sink.cursor(first_token + lane_id() % 4 * 2, column / 2);
  UNROLL for (int tokens = 0; tokens < kSums / 4; ++tokens, cursor.advance(8)) {
    if (are_all_stored(epilogue.tile, first_token, tokens)) break;
    const float* const own = sums + 4 * tokens;
    Quad values = {};
    UNROLL for (int i = 0; i < 2; ++i) {
      values.value[i] =
          transform.activated(transform.with_terms(own[i], terms[0]), transform.with_terms(own[2 + i], terms[1]));
    }
    if constexpr (kRequantises) {
      const auto block =
          quantise_fp8_block<Rule::static_scale>(values.value, largest_magnitude_bits(values.value), reciprocal);
      UNROLL for (int i = 0; i < 2; ++i) values.value[i] = block.value(i);
    }
    const Epilogue::Packed outputs = OutputSink::pack(values);
    UNROLL for (int i = 0; i < 2; ++i) {
      store_if<OutputSink::kBytes>(cursor.has(i), cursor.at(i),
                                   OutputSink::kBytes == 4 ? outputs[i] : outputs[0] >> 16 * i);
    }
  }
}

static_assert(!kActivates || (kGated && kGateRun == 1 && (!kRequantises || kRule == Rule::static_scale)));

// The sums start at this token of the tile.
template <int kSums>
DEVICE void store_directly(const WarpEpilogue& epilogue, const float (&sums)[kRowGroups][kSums], int first_token) {
  const bool pairs_align = kCompiledN % 2 == 0 && epilogue.sink.rows_align_to(2 * OutputSink::kBytes);
  UNROLL for (int group = 0; group < kRowGroups; ++group) {
    const int column = epilogue.own_column(group);
    if constexpr (kSwapped) {
      const float* const own = sums[group];
      const Quad quad = {
          {own[0], own[2], __shfl_down_sync(kAllLanes, own[0], 4), __shfl_down_sync(kAllLanes, own[2], 4)}};
      if (lane_id() % 8 == 0) epilogue.store(first_token, column, quad);
      continue;
    }
    const ColumnTerms terms[2] = {epilogue.own_terms(group, 0), epilogue.own_terms(group, 1)};
    if (kCompiledN % kTileN != 0 && !epilogue.tile.has_column(column)) continue;
    if constexpr (kGated) {
      store_gated_column(epilogue, sums[group], first_token, column, terms);
    } else if (__builtin_expect(pairs_align, 1)) {
      store_two_columns<true>(epilogue, sums[group], first_token, column, terms);
    } else {
      store_two_columns<false>(epilogue, sums[group], first_token, column, terms);
    }
  }
}
