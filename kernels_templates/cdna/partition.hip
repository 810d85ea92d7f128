// How a tile is shared among waves and lanes.
//
// A fragment is 16 rows by one step of 128 along K: lane l holds chunk l / 16 of row l % 16.
// A round is kTileK along K, and each wave takes kWaveSteps steps of it, for kFragmentsM by kFragmentsN fragments.
// The generator defines those, kRounds and kRagged, and kTurns, which is 0 unless waves sweep over their tile.
#pragma once
#include "cdna/chunk.hip"
#include "common/scheduler.hip"

constexpr int kFragmentRows = 16;
constexpr int kWaves = kWavesM * kWavesN * kWavesK;
constexpr int kThreads = kWaves * kWaveSize;

static_assert(kStepK == kChunkK * kWaveSize / kFragmentRows);
// A low tile uses part of one fragment.
static_assert(kWavesM * kFragmentsM == (kTurns == 0 ? ceil_div(kTileM, kFragmentRows) : 1));
static_assert(kWavesN * kFragmentsN * kFragmentRows * greater(kTurns, 1) == kTileN);
static_assert(kWavesK * kWaveSteps * kStepK == kTileK);
static_assert(!kManyTiles);

DEVICE int lane_id() { return static_cast<u32>(thread_id()) % kWaveSize; }
DEVICE int lane_row() { return static_cast<u32>(thread_id()) % kFragmentRows; }
DEVICE int lane_group() { return static_cast<u32>(lane_id()) / kFragmentRows; }
DEVICE u32 wave_id() { return __builtin_amdgcn_readfirstlane(thread_id()) / u32{kWaveSize}; }

// A wave's place in its workgroup.
struct Wave {
  int m;
  int n;
  int k;

  METHOD int first_k() const { return k * (kWaveSteps * kStepK); }
};

DEVICE Wave own_wave(u32 id = wave_id()) {
  __builtin_assume(id < kWaves);
  return {static_cast<int>(id / kWavesN % kWavesM), static_cast<int>(id % kWavesN),
          static_cast<int>(id / (kWavesN * kWavesM) % kWavesK)};
}

// Every slice of K runs the same number of rounds, so pipelines are laid out at compile time. The last rounds of all
// slices lie side by side at the end of K: only a last round can reach beyond it.
static_assert(kRounds == ceil_div(kK, (kTileK * kSplitK)) && kRagged == (kRounds * kTileK * kSplitK != kK));

DEVICE int inner_round_k(const Tile& tile, int round) { return (tile.slice * (kRounds - 1) + round) * kTileK; }
DEVICE int round_k(const Tile& tile, int round) {
  return round == kRounds - 1 ? (kSplitK * (kRounds - 1) + tile.slice) * kTileK : inner_round_k(tile, round);
}
CONSTEXPR bool is_ragged(int round) { return kRagged && round == kRounds - 1; }
