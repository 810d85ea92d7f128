// How the product is shared among workgroups, waves and lanes. The generator also defines kXcdOrder.
//
// A fragment is 16 rows by one step of 128 along K: lane l holds chunk l / 16 of row l % 16.
// A round is kTileK along K, and each wave takes kSteps steps of it.
#pragma once
#include "cdna/chunk.hip"
#include "common/problem.hip"

constexpr int kFragmentRows = 16;
constexpr int kStepK = 128;

constexpr int kWaves = kWavesM * kWavesN * kWavesK;
constexpr int kThreads = kWaves * kWaveSize;
constexpr int kFragmentsM = ceil_div(kTileM / kWavesM, kFragmentRows);  // a low tile leaves part of its one unused
constexpr int kFragmentsN = kTileN / kWavesN / kFragmentRows;
constexpr int kSteps = kTileK / kWavesK / kStepK;

DEVICE int lane_id() { return static_cast<u32>(thread_id()) % kWaveSize; }
DEVICE int lane_row() { return static_cast<u32>(thread_id()) % kFragmentRows; }
DEVICE int lane_group() { return static_cast<u32>(lane_id()) / kFragmentRows; }
DEVICE u32 wave_id() { return __builtin_amdgcn_readfirstlane(thread_id()) / u32{kWaveSize}; }

// A wave's place in its workgroup.
struct Wave {
  int m;
  int n;
  int k;

  METHOD int first_k() const { return k * (kSteps * kStepK); }
};

DEVICE Wave own_wave() {
  const u32 id = wave_id();
  return {static_cast<int>(id / kWavesN % kWavesM), static_cast<int>(id % kWavesN),
          static_cast<int>(id / (kWavesN * kWavesM) % kWavesK)};
}

// Every slice of K runs the same number of rounds, so pipelines are laid out at compile time. The last rounds of all
// slices lie side by side at the end of K: only a last round can reach beyond it.
constexpr int kRounds = ceil_div(kK, kTileK* kSplitK);
constexpr bool kRagged = kK % (kTileK * kSplitK) != 0;

DEVICE int inner_round_k(const Tile& tile, int round) { return (tile.slice * (kRounds - 1) + round) * kTileK; }
DEVICE int round_k(const Tile& tile, int round) {
  return round == kRounds - 1 ? (kSplitK * (kRounds - 1) + tile.slice) * kTileK : inner_round_k(tile, round);
}
CONSTEXPR bool is_ragged(int round) { return kRagged && round == kRounds - 1; }

// Workgroups are dealt to the 8 XCDs in turn, and each XCD has its own L2. kXcdOrder gives each a compact patch of
// tiles.
DEVICE Tile scheduled_tile(const KernelArguments& args) {
  if constexpr (!kXcdOrder) return own_tile(args);
  constexpr u32 kPatches = 8 / lesser(kSplitK & -kSplitK, 8);
  constexpr int kBand = 4;
  const u32 tiles = tiles_m(args) * tiles_n(args);
  const u32 turn = group_x() / kSplitK;
  const u32 patch = turn % kPatches;
  const u32 place = patch * (tiles / kPatches) + lesser(patch, tiles % kPatches) + turn / kPatches;
  return tile_at<kBand>(args, place, group_x() % kSplitK);
}
