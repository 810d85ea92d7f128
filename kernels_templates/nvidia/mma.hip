// The family `mma`, for few tokens and for every NVIDIA chip from sm_80; with kTileM = 1 it is the GEMV.
// All warps convert kTileK values of each token once. Then each streams its own weights past them with mma.sync,
// and meets no barrier until the next kTileK values or the end. The generator adds kGroupsPerUnit.
#include "nvidia/mma_steps.hip"
#include "nvidia/overlap.hip"
#include "nvidia/row_factors.hip"

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(kMathThreads, kGroupsPerUnit)
    fp4jit_multiply(KERNEL_PARAMETERS) {
  u8* const shared = dynamic_shared_memory();
  const KernelArguments args = KERNEL_ARGUMENTS;
  before_scheduling(args);
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return before_activations(args);
  const Tile tile = scheduler.tile();
  const Range slice = tile.steps;
  const u32 warp = warp_id();
  const int wave_n = warp / kWavesK;
  const int wave_k = warp % kWavesK;
  const Reduction reduction(shared);
  WeightStream stream(args, tile, wave_n * kWarpRows, wave_k, weight_ring(shared, warp));

  // Activations go first: loads return in order, and these have the further way to go after they land.
  HeldRows held = {args, tile, warp, {slice.begin, lesser(slice.begin + kHeldSteps, slice.end)}};
  // The assembler would otherwise fetch alpha's address between the wait and the first loads.
  before_first_access(held.at(0).first_addresses() | stream.first_addresses() |
                      reinterpret_cast<u64>(args.alpha_device));
  // After another step of the call they must wait, for their addresses or for that step.
  constexpr bool kWeightsFirst = kRouted || kFollowsConversion;
  if constexpr (kWeightsFirst) stream.fill();
  before_activations(args);
  held.request(shared);
  if constexpr (!kWeightsFirst) stream.fill();
  RowFactors factors(shared);
  factors.request(tile);
  const WarpEpilogue epilogue(args, tile, wave_n);
  wait_for_copies<kWeightsFirst ? 0 : kStages>();

  Accumulators sums[kRowGroups] = {};
  while (true) {
    held.convert(shared);
    __syncthreads();
    multiply_held(stream, shared, held.steps, wave_k, sums);
    if (kHoldsWholeSlice || held.steps.end == slice.end) break;
    __syncthreads();
    held.steps = {held.steps.end, lesser(held.steps.end + kHeldSteps, slice.end)};
    held.request(shared);
    wait_for_copies<0>();
  }
  after_main_loop();
  factors.keep();
  factors.apply(sums);
  reduction.finish(args, sums, wave_n, wave_k, epilogue);
}
