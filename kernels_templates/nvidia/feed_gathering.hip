// The feeders of the wgmma families where the tokens of a tile, wherever they lie, become images as they are.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/ring.hip"

static_assert(kFeederWarps == 4);

// Eight lanes copy a line of one row, so the four feeders take 16 rows in a turn. FP8 rows have whole steps.
// Rows that the tile lacks keep what the image held, which no output depends on.
DEVICE void feed(const KernelArguments& args, Scheduler scheduler, const TensorMap*, const ActivationRing& ring) {
  constexpr int kHeldInputs = ceil_div(kTileM, 128);
  const Tile& tile = scheduler.tile();
  const u32 first_row = 4 * (warp_id() - kMathWarps);
  const u32 own_row = first_row + lane_id() / 8;
  const u32 own_k = lane_id() % 8 * 8;
  Slot slot(0);
  do {
    // A lane holds the input of one row that its warp copies in each eight turns.
    u32 inputs[kHeldInputs];
    UNROLL for (int i = 0; i < kHeldInputs; ++i) {
      inputs[i] = tile.input_row(128 * i + lane_id() / 4 * 16 + first_row + lane_id() % 4);
    }
    const int rows_left = tile.rows() - own_row;
#pragma unroll 1
    for (int step = tile.steps.begin; step < tile.steps.end; ++step, slot.advance(1)) {
      const u8* const source = args.a + (step * kPlaneAtoms * 128 + lane_id() % 8 * 16);
      const u32 place = shared_address(ring.image(slot)) + image_offset(own_row, 0, lane_id() % 8);
      ring.wait_until_free(slot);
      UNROLL for (int turn = 0; turn < ceil_div(kTileM, 16); ++turn) {
        const u32 input = __shfl_sync(kAllLanes, inputs[turn / 8], turn % 8 * 4 + lane_id() / 8);
        if (16 * turn >= rows_left) continue;
        UNROLL for (int atom = 0; atom < kPlaneAtoms; ++atom) {
          copy_or_zero_async(place + 16 * turn * 128 + atom * kAtomBytes,
                             source + input * args.a_row_stride + 128 * atom,
                             kAType == DType::fp8 || within_k(step * kStepK + own_k + 64 * atom));
        }
      }
      ring.publish_when_landed(slot);
    }
  } while (scheduler.advance());
  commit_copies();
  wait_for_copies<0>();
}
