// From the warps' accumulators to the output, for any tile and any split. Sums are added in a fixed order: by slice,
// then by warp. A fragment is 8 tokens by 16 rows, one Quad a lane; fragments are numbered along the rows first. In a
// cluster each workgroup owns a stretch of them, and the others send their share of it straight into the owner's shared
// memory.
#pragma once

#include "common/split_k.hip"
#include "nvidia/sum_buffer.hip"
#include "nvidia/warp_epilogue.hip"

class BufferedReduction {
  static constexpr u32 kRanks = SumBuffer::kRanks;
  static constexpr u32 kParts = SumBuffer::kParts;
  static constexpr u32 kFragmentsAcross = kTileN / 16;
  static constexpr u32 kFragments = kFragmentsAcross * kTokenGroups;
  static constexpr u32 kOwned = ceil_div(kFragments, kRanks);
  static constexpr u32 kOwnedQuads = 32 * kOwned;
  static constexpr u32 kTokens = lesser(kTileM, 8);  // of a fragment
  // Neighbouring threads finish one token of this many fragments, which makes the stores long.
  static constexpr u32 kRun = kOwned % 8 == 0 ? 8 : kOwned % 4 == 0 ? 4 : kOwned % 2 == 0 ? 2 : 1;
  static_assert(kParts * kOwnedQuads <= SumBuffer::kRoom);

 public:
  // Every math thread makes one, at the start.
  METHOD explicit BufferedReduction(u8* shared)
      : buffer_(shared), verdict_(reinterpret_cast<u32*>(shared + kVerdictOffset)) {}

  METHOD void finish(const KernelArguments& args, const Accumulators (&sums)[kRowGroups], int wave_n, int wave_k,
                     const Epilogue& epilogue) const {
    const Tile& tile = epilogue.tile;
    SumBuffer::wait_for_room();
    deposit(tile, sums, wave_n, wave_k);
    buffer_.wait_for(owned_fragments(tile) * kParts * 4 * kTokens);

    if constexpr (kSplitK == kRanks) {
      write_outputs(epilogue, [&](const Output& output) { return add_parts(output); });
    } else {
      const SplitK split(args, tile);
      for_own_outputs<2>(tile, [&](const Output& output) { split.put(output.in_tile(), add_parts(output)); });
      if (!split.arrive_last(thread_id() == 0, verdict_, [] { sync_first_threads<kMathThreads>(); })) return;
      write_outputs(epilogue, [&](const Output& output) { return split.total(output.in_tile()); });
    }
  }

 private:
  // Four adjacent rows of one token, counted within the tile.
  struct Output {
    int token;
    int n;
    u32 place;

    METHOD int in_tile() const { return (token * kTileN + n) / 4; }
  };

  DEVICE u32 owned_fragments(const Tile& tile) {
    return kFragments % kRanks == 0 ? kOwned
                                    : greater(0, lesser(kOwned, kFragments - SumBuffer::rank_of(tile) * kOwned));
  }

  // Swizzled, so that neither eight tokens of one quad nor eight quads of one token meet a bank conflict.
  DEVICE u32 place_of(u32 owned_fragment, u32 quad, u32 token) {
    return owned_fragment * 32 + quad * 8 + (token ^ quad ^ owned_fragment % 2 * 4);
  }

  // Lanes g and g + 1 trade a token, and each ends up with four adjacent rows of one.
  DEVICE Quad gather_quad(const float* sums) {
    const bool odd = lane_id() / 4 % 2;
    const float first = __shfl_xor_sync(kAllLanes, odd ? sums[0] : sums[1], 4);
    const float second = __shfl_xor_sync(kAllLanes, odd ? sums[2] : sums[3], 4);
    return odd ? Quad{{first, second, sums[1], sums[3]}} : Quad{{sums[0], sums[2], first, second}};
  }

  METHOD void deposit(const Tile& tile, const Accumulators (&sums)[kRowGroups], int wave_n, int wave_k) const {
    Quad* const part = buffer_.quads() + (SumBuffer::rank_of(tile) * kWavesK + wave_k) * kOwnedQuads;
    const u32 token = lane_id() % 4 * 2 + lane_id() / 4 % 2;
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int tokens = 0; tokens < kTokenGroups; ++tokens) {
        const Quad quad = gather_quad(sums[group] + 4 * tokens);
        const u32 fragment =
            tokens * kFragmentsAcross + static_cast<u32>(wave_n * kRowGroups + group) % kFragmentsAcross;
        if (token >= kTokens) continue;
        buffer_.leave(fragment / kOwned, part + place_of(fragment % kOwned, lane_id() / 8, token), quad);
      }
    }
  }

  METHOD Quad add_parts(const Output& output) const {
    Quad total = buffer_.quads()[output.place];
    UNROLL for (u32 part = 1; part < kParts; ++part) total += buffer_.quads()[part * kOwnedQuads + output.place];
    return total;
  }

  template <int kUnroll, typename Visit>
  METHOD void for_own_outputs(const Tile& tile, Visit visit) const {
    constexpr u32 kOutputs = kOwned * kTokens * 4;
#pragma unroll kUnroll
    for (u32 first = 0; first < kOutputs; first += kMathThreads) {
      const u32 index = first + thread_id();
      const u32 quad = index % 4;
      const u32 token = index / (4 * kRun) % kTokens;
      const u32 owned = index / (4 * kRun * kTokens) * kRun + index / 4 % kRun;
      const u32 fragment = SumBuffer::rank_of(tile) * kOwned + owned;
      const Output output = {static_cast<int>(fragment / kFragmentsAcross * 8 + token),
                             static_cast<int>(fragment % kFragmentsAcross * 16 + 4 * quad),
                             place_of(owned, quad, token)};
      const bool exists = (kFragments % kRanks == 0 && kOutputs % kMathThreads == 0) || owned < owned_fragments(tile);
      if (exists && tile.has_row(output.token) && tile.has_column(output.n)) visit(output);
    }
  }

  // A workgroup owns whole spans.
  template <typename Total>
  METHOD void write_activated(const Epilogue& epilogue, Total total_of) const {
    constexpr u32 kSpanFragments = kSpanColumns / 16;
    constexpr u32 kSpanQuads = kSpanOutputs / 4;
    constexpr u32 kQuads = kOwned / kSpanFragments * kTokens * kSpanQuads;
    const u32 first_owned = SumBuffer::rank_of(epilogue.tile) * kOwned;
#pragma unroll 1
    for (u32 first = 32 * warp_id(); first < kQuads; first += kMathThreads) {
      const u32 index = first + lane_id();
      const u32 token = index / kSpanQuads % kTokens;
      const u32 fragment = first_owned + index / (kSpanQuads * kTokens) * kSpanFragments;
      const u32 row = fragment / kFragmentsAcross * 8 + token;
      const u32 output = fragment % kFragmentsAcross / kSpanFragments * kSpanOutputs + index % kSpanQuads * 4;
      epilogue.store_activated(index < kQuads, row, output, [&](u32 column) {
        const u32 owned = fragment / kFragmentsAcross * kFragmentsAcross + column / 16 - first_owned;
        return total_of(
            Output{static_cast<int>(row), static_cast<int>(column), place_of(owned, column / 4 % 4, token)});
      });
    }
  }
  static_assert(!kActivates || kFragments % (kRanks * kSpanColumns / 16) == 0);

  template <typename Total>
  METHOD void write_outputs(const Epilogue& epilogue, Total total_of) const {
    if constexpr (kActivates) {
      write_activated(epilogue, total_of);
    } else if (__builtin_expect(epilogue.is_plain(), 1)) {
      for_own_outputs<4>(epilogue.tile,
                         [&](const Output& output) { epilogue.store_plain(output.token, output.n, total_of(output)); });
    } else {
      for_own_outputs<1>(epilogue.tile,
                         [&](const Output& output) { epilogue.store(output.token, output.n, total_of(output)); });
    }
  }

  SumBuffer buffer_;
  u32* verdict_;
};
