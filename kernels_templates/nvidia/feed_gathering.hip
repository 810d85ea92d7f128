// The feeders of the wgmma families where the tokens of a tile, wherever they lie, become images as they are.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/ring.hip"

static_assert(kFeederWarps == 4);

// Eight lanes copy a line of one row, so the four feeders take 16 rows in a turn. Their instructions cost the math
// warps time, so a lane keeps the inputs of its rows in registers, and a tall tile is copied in whole runs of turns.
// Rows that the tile lacks repeat its last or keep what the image held, and no output depends on them.
class RowGatherer {
  static constexpr int kTurns = ceil_div(kTileM, 16);
  static constexpr int kRunTurns = 4;

 public:
  METHOD RowGatherer(const KernelArguments& args, const Tile& tile) : args_(args), rows_(tile.rows()) {
    UNROLL for (int turn = 0; turn < kTurns; ++turn) inputs_[turn] = tile.input_row(16 * turn + own_row());
  }

  METHOD void request(int step, u8* image) const {
    const u8* source = args_.a + (step * kPlaneAtoms * 128 + lane_id() % 8 * 16);
    asm("" : "+l"(source));  // or each copy would add its parts anew
    const u32 place = shared_address(image) + image_offset(own_row(), 0, lane_id() % 8);
    UNROLL for (int first = 0; first < kTurns; first += kRunTurns) {
      if (first != 0 && rows_ <= 16 * first) break;
      UNROLL for (int turn = first; turn < lesser(first + kRunTurns, kTurns); ++turn) copy(step, turn, source, place);
    }
  }

 private:
  DEVICE int own_row() { return (thread_id() - kMathThreads) / 8; }

  // FP8 rows have whole steps, and no gaps.
  METHOD void copy(int step, int turn, const u8* source, u32 place) const {
    if ((kTurns <= kRunTurns || 16 * turn + 16 > kTileM) && 16 * turn + own_row() >= rows_) return;
    const u8* const row = source + inputs_[turn] * (kAType == DType::fp8 ? u64{kTakenRowBytes} : args_.a_row_stride);
    UNROLL for (int atom = 0; atom < kPlaneAtoms; ++atom) {
      const bool is_within = kAType == DType::fp8 || within_k(step * kStepK + 64 * atom + lane_id() % 8 * 8);
      copy_async_if(true, place + 16 * turn * 128 + atom * kAtomBytes, row + 128 * atom, is_within);
    }
  }

  const KernelArguments& args_;
  int rows_;
  u32 inputs_[kTurns];
};

DEVICE void feed(const KernelArguments& args, Scheduler scheduler, const TensorMap*, const ActivationRing& ring) {
  const Tile& tile = scheduler.tile();
  Slot slot(0);
  do {
    const RowGatherer gatherer(args, tile);
#pragma unroll 1
    for (int step = tile.steps.begin; step < tile.steps.end; ++step, slot.advance(1)) {
      ring.wait_until_free(slot);
      gatherer.request(step, ring.image(slot));
      ring.publish_when_landed(slot);
    }
  } while (scheduler.advance());
  commit_copies();
  wait_for_copies<0>();
}
