// Stream-K: kStreamGroups workgroups share a row of tiles evenly, however many tiles it has. The steps along K of its
// first kSharedTiles tiles are dealt out in equal runs, so a tile can fall to several workgroups in a row. The
// other tiles are taken whole, in turn. Nothing here depends on M, so neither do a row's bits.
// The kNeighbours workgroups that have the same rows count as one here, and so do their tiles.
#pragma once
#include "common/problem.hip"

struct StreamK {
  static constexpr u32 kGroups = greater(kStreamGroups / kNeighbours, 1);
  static constexpr u32 kTiles = ceil_div(kCompiledN, kTileN) / kNeighbours;
  static constexpr u32 kEach = greater(kSharedTiles * kSteps / kGroups, 1);
  static constexpr u32 kWithOneMore = kSharedTiles * kSteps % kGroups;
  static_assert(kStreamGroups == 0 || (!kSwapped && (kTiles - kSharedTiles) % kGroups == 0));
  static_assert(kSharedTiles == 0 || kSharedTiles * kSteps >= kGroups);

  // Steps count on through the shared tiles.
  DEVICE u32 first_step(u32 group) { return kSharedTiles == 0 ? 0 : group * kEach + lesser(group, kWithOneMore); }
  DEVICE u32 group_of(u32 step) {
    constexpr u32 kInLongerRuns = kWithOneMore * (kEach + 1);
    return step < kInLongerRuns ? step / (kEach + 1) : kWithOneMore + (step - kInLongerRuns) / kEach;
  }
};

// The workgroups whose sums make up one tile, in the order of K.
struct Sharers {
  u32 first;  // counted through all row tiles and batches
  u32 count;
  u32 own;  // this workgroup's place among them
};
