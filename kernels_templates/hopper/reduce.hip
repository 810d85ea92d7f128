// From the warps' accumulators to the output. Sums are added in a fixed order: by slice, then by warp.
// A fragment is 16 rows by 8 tokens, one Quad a lane. In a cluster each workgroup owns every kRanks-th fragment, and
// the others write their share of it straight into the owner's shared memory.
#pragma once
#include "common/split_k.hip"
#include "hopper/steps.hip"

// Of one row group: for each token group, rows 2g and 2g + 1 by tokens 2t and 2t + 1.
using Accumulators = float[4 * kTokenGroups];

class Reduction {
  static constexpr int kRanks = CLUSTER_SIZE;
  static constexpr int kParts = kRanks * kWavesK;
  static constexpr int kFragments = kTileN / 16 * kTokenGroups;
  static constexpr int kOwnedQuads = 32 * ceil_div(kFragments, kRanks);
  // Sums that are too large for a place of their own overwrite the operands.
  static constexpr bool kOverwritesOperands = kSumsOffset == 0;
  static_assert(kSumsOffset + kParts * kOwnedQuads * sizeof(Quad) <= kControlOffset);

 public:
  // Every math thread makes one, at the start.
  METHOD Reduction(const KernelArguments& args, const Tile& tile, u8* shared)
      : args_(args),
        tile_(tile),
        quads_(reinterpret_cast<Quad*>(shared + kSumsOffset)),
        verdict_(reinterpret_cast<u32*>(shared + kVerdictOffset)),
        arrivals_{shared_address(shared + kSumsBarrierOffset)},
        tokens_(lesser(kTileM, rows_m(args) - tile.m)) {
    if constexpr (kRanks > 1) {
      if (thread_id() == 0) {
        arrivals_.initialise(1);
        arrivals_.arrive_and_expect(bytes_owed());
      }
      // Sums with a place of their own can be sent as soon as every peer has come this far.
      if constexpr (!kOverwritesOperands) cluster_arrive();
    }
  }

  METHOD void finish(const Accumulators (&sums)[kRowGroups], int wave_n, int wave_k, const Epilogue& epilogue) const {
    wait_for_room();
    deposit(sums, wave_n, wave_k);
    wait_for_deposits();

    const auto store = [&](int token, int n, const Quad& total) {
      epilogue.store(tile_.m + token, tile_.n + n, total);
    };
    if constexpr (kSplitK == kRanks) {
      for_owned_quads([&](int quad, int token, int n) { store(token, n, add_parts(quad)); });
    } else {
      const SplitK split(args_, tile_);
      for_owned_quads([&](int quad, int token, int n) { split.put((token * kTileN + n) / 4, add_parts(quad)); });
      if (!split.arrive_last(thread_id() == 0, verdict_, [] { sync_first_threads<kMathThreads>(); })) return;
      for_owned_quads([&](int, int token, int n) { store(token, n, split.total((token * kTileN + n) / 4)); });
    }
  }

 private:
  METHOD int rank() const { return kRanks > 1 ? tile_.slice : 0; }
  DEVICE int lane_token() { return lane_id() % 4 * 2 + lane_id() / 4 % 2; }

  METHOD u32 bytes_owed() const {
    const u32 fragments = (kFragments - rank() + kRanks - 1u) / kRanks;
    return fragments * kParts * (4 * lesser(kTileM, 8)) * sizeof(Quad);
  }

  DEVICE void wait_for_room() {
    if constexpr (kRanks > 1) {
      if constexpr (kOverwritesOperands) cluster_arrive();
      cluster_wait();
    } else if constexpr (kOverwritesOperands) {
      sync_first_threads<kMathThreads>();
    }
  }

  METHOD void wait_for_deposits() const {
    if constexpr (kRanks > 1) {
      arrivals_.wait(0);
    } else {
      sync_first_threads<kMathThreads>();
    }
  }

  // Lanes g and g + 1 trade a token, and each ends up with four adjacent rows of one.
  DEVICE Quad gather_quad(const float* sums) {
    const bool odd = lane_id() / 4 % 2;
    const float first = __shfl_xor_sync(kAllLanes, odd ? sums[0] : sums[1], 4);
    const float second = __shfl_xor_sync(kAllLanes, odd ? sums[2] : sums[3], 4);
    return odd ? Quad{{first, second, sums[1], sums[3]}} : Quad{{sums[0], sums[2], first, second}};
  }

  METHOD void deposit(const Accumulators (&sums)[kRowGroups], int wave_n, int wave_k) const {
    Quad* const part = quads_ + (rank() * kWavesK + wave_k) * kOwnedQuads + lane_id();
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      UNROLL for (int tokens = 0; tokens < kTokenGroups; ++tokens) {
        const Quad quad = gather_quad(sums[group] + 4 * tokens);
        const u32 fragment = (wave_n * kRowGroups + group) * kTokenGroups + tokens;
        if (kTileM % 8 != 0 && lane_token() >= kTileM) continue;
        if constexpr (kRanks > 1) {
          send_to_peer(part + fragment / kRanks * 32, arrivals_, fragment % kRanks, quad.value);
        } else {
          part[fragment * 32] = quad;
        }
      }
    }
  }

  METHOD Quad add_parts(int quad) const {
    Quad total = quads_[quad];
    UNROLL for (int part = 1; part < kParts; ++part) total += quads_[part * kOwnedQuads + quad];
    return total;
  }

  template <typename Visit>
  METHOD void for_owned_quads(Visit visit) const {
#pragma unroll 2
    for (u32 quad = thread_id(); quad < kOwnedQuads; quad += kMathThreads) {
      const u32 fragment = quad / 32 * kRanks + rank();
      const int token = fragment % kTokenGroups * 8 + lane_token();
      const bool exists = kFragments % kRanks == 0 || fragment < kFragments;
      if (exists && token < tokens_) visit(quad, token, fragment / kTokenGroups * 16 + lane_id() / 8 * 4);
    }
  }

  const KernelArguments& args_;
  Tile tile_;
  Quad* quads_;
  u32* verdict_;
  Barrier arrivals_;
  int tokens_;
};
