// The family `mma` for a layer's second product at few tokens. A workgroup takes some columns of one token, with a team
// of warps for each of its slots, and so adds the token's outputs itself: the layer needs no launch for that.
// A team works as a workgroup of mma.hip does. The generator adds kGroupsPerUnit and kTeamBytes, its shared memory.
#include "common/slot_output.hip"
#include "nvidia/mma_steps.hip"
#include "nvidia/overlap.hip"

static_assert(kGrouping == Grouping::moe_down && kTileM == 1 && kSplitK == 1 && kHoldsWholeSlice);
static_assert(kTileN <= kMathThreads && kSumsOffset + kWavesK * kTileN * 4 <= kTeamBytes);

// A sum for each warp along K and each column. The first row then takes the team's weighted outputs.
DEVICE float* sums_of_team(u8* shared) { return reinterpret_cast<float*>(shared + kSumsOffset); }

DEVICE void deposit(u8* shared, int wave_n, int wave_k, const Accumulators (&sums)[kRowGroups], float factor) {
  if (lane_id() % 4 != 0) return;
  float* const own = sums_of_team(shared) + wave_k * kTileN + wave_n * kWarpRows + lane_id() / 2;
  UNROLL for (int group = 0; group < kRowGroups; ++group) {
    own[16 * group] = sums[group][0] * factor;
    own[16 * group + 1] = sums[group][2] * factor;
  }
}

extern "C" __global__ void __launch_bounds__(kTopK* kMathThreads, kGroupsPerUnit) fp4jit_multiply(KERNEL_PARAMETERS) {
  const KernelArguments args = KERNEL_ARGUMENTS;
  const u32 team = warp_id() / kMathWarps;
  const u32 warp = warp_id() % kMathWarps;
  const int wave_n = warp / kWavesK;
  const int wave_k = warp % kWavesK;
  const int column = 32 * warp + lane_id();
  u8* const shared = dynamic_shared_memory() + team * kTeamBytes;
  const u32 token = Scheduler::own_token(args);

  before_scheduling(args);
  const Tile tile = Scheduler::tile_of_slot(args, token * kTopK + team);
  const bool has_expert = tile.has_row(0);
  WeightStream stream(args, tile, wave_n * kWarpRows, wave_k, weight_ring(shared, warp));
  if (has_expert) stream.fill();
  const SlotOutput output(args, tile, token * kTopK + team, column, kSumScale);

  before_activations(args);
  const float factor = kHasRowFactors && has_expert ? row_factor(tile, 0) : 1.0f;
  if (has_expert) {
    const HeldRows held = {args, tile, warp, tile.steps};
    held.request(shared);
    wait_for_copies<0>();
    held.convert(shared);
  }
  __syncthreads();
  Accumulators sums[kRowGroups] = {};
  if (has_expert) multiply_held(stream, shared, tile.steps, wave_k, sums);
  after_main_loop();

  deposit(shared, wave_n, wave_k, sums, factor);
  __syncthreads();
  if (column < kTileN) sums_of_team(shared)[column] = output.store_and_weigh(sums_of_team(shared) + column);
  __syncthreads();
  if (team == 0 && column < kTileN && tile.has_column(column))
    add_slots(args, tile, token, column, [&](int slot) { return sums_of_team(shared + slot * kTeamBytes)[column]; });
}
