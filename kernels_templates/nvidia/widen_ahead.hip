// The step that widens all weights once, for a product with many rows. A workgroup takes kStages steps of a column of
// tiles, so all its loads are under way at once.
#include "nvidia/folding.hip"
#include "nvidia/widened.hip"

static_assert(kStages % 2 == 0 && kFollowsConversion);

template <int kCount>
DEVICE void widen_span(WeightStream& stream, Folding& folding, u8* record) {
  LaneWeights codes[kCount][1];
  stream.next(codes);
  bool is_folded = true;
  const u32 depths = folding.depths_of(codes, [&] { is_folded = false; });
  UNROLL for (int step = 0; step < kCount; ++step, record += kWidenedBytes) {
    const Fp8Weights weights = widen_step(codes[step][0], depths, 2 * step);
    UNROLL for (int i = 0; i < 4; ++i) {
      const int row = i / 2;
      const int word = i % 2 * 4;
      at<Words<4>>(record + image_offset(own_widened_row(row), 0, word_in_step(lane_id() % 4, word) / 16)) = {
          {weights.word(row, word), weights.word(row, word + 1), weights.word(row, word + 2),
           weights.word(row, word + 3)}};
    }
    own_scales(record) = is_folded ? folding.tops() & 0xFFFF : (both_scales(codes[step][0]) & 0xFFFF) | kIsUnfolded;
  }
}

// It starts once the step that converts A has waited, and runs beside it.
extern "C" __global__ void __launch_bounds__(kMathThreads) fp4jit_widen(KERNEL_PARAMETERS) {
  constexpr u32 kRuns = ceil_div(kSteps, kStages);
  const KernelArguments args = KERNEL_ARGUMENTS;
  Tile tile = Scheduler::row_tile(args, 0);
  tile.n = group_x() / kRuns * kTileN;
  tile.steps.begin = group_x() % kRuns * kStages;
  tile.steps.end = lesser(tile.steps.begin + kStages, kSteps);
  WeightStream stream(args, tile, warp_id() * kWarpRows, 0, dynamic_shared_memory() + warp_id() * kWeightRingBytes);
  stream.fill();
  if constexpr (kOverlap != 0) let_successor_start();

  Folding folding(true);
  int step = tile.steps.begin;
#pragma unroll 1
  for (; step + 1 < tile.steps.end; step += 2) widen_span<2>(stream, folding, widened_record(args, tile, step));
  if (kSteps % 2 != 0 && step < tile.steps.end) widen_span<1>(stream, folding, widened_record(args, tile, step));
  // The product waits for this step alone.
  if (kOverlap != 0 && group_x() + 1 == group_count_x()) wait_for_predecessor(1);
}
