// A finished tile waits in shared memory, from where spare feeder warps store it while the next is multiplied. Without
// this, all multiprocessors store at once, and their tensor cores wait for memory to take it. The generator defines
// kStageOffset, which is 0 where there is no stage.
#pragma once
#include "nvidia/warp_epilogue.hip"

class OutputStage {
  static constexpr int kStorers = kFeederWarps - 1;
  static constexpr u32 kRowBytes = 2 * kTileN;
  static constexpr u32 kRowChunks = kRowBytes / 16;

 public:
  static constexpr bool kExists = kStageOffset != 0;
  static_assert(!kExists || (kManyTiles && !kActivates && OutputSink::kBytes == 2 && kCompiledN % 8 == 0));

  METHOD explicit OutputStage(u8* shared)
      : rows_(shared + kStageOffset),
        full_{shared_address(shared + kRingBarriersOffset + 16 * kHeldSteps)},
        empty_{full_.address + 8} {}

  // A barrier of the workgroup must follow.
  METHOD void initialise() const {
    if (!kExists || thread_id() != 0) return;
    full_.initialise(kMathThreads);
    empty_.initialise(32 * kStorers);
  }

  // After a workgroup's last tile there is nothing to hide the stores behind.
  DEVICE bool takes(const Tile& tile, const OutputSink& sink, bool is_last) {
    return kExists && !is_last && tile.steps.end - tile.steps.begin == kSteps && sink.rows_align_to(16);
  }

  // For the math warps.
  METHOD void put(const WarpEpilogue& epilogue, const Accumulators (&sums)[kRowGroups]) {
    if (round_ != 0) empty_.wait(round_ - 1);
    UNROLL for (int group = 0; group < kRowGroups; ++group) {
      const ColumnTerms terms[2] = {epilogue.own_terms(group, 0), epilogue.own_terms(group, 1)};
      u8* const first = place_of(lane_id() % 4 * 2, 2 * epilogue.own_column(group));
      UNROLL for (int i = 0; i < 2 * kTokenGroups; ++i) {
        const float* const own = sums[group] + i / 2 * 4 + i % 2;
        const Quad values = {
            {epilogue.transform.with_terms(own[0], terms[0]), epilogue.transform.with_terms(own[2], terms[1])}};
        at<u32>(first + (i / 2 * 8 + i % 2) * kRowBytes) = OutputSink::pack(values)[0];
      }
    }
    pass_on(full_);
  }

  // For the feeder warps after the first.
  METHOD void store_all(const KernelArguments& args, Scheduler scheduler) {
    for (Tile tile = scheduler.tile(); scheduler.advance(); tile = scheduler.tile()) {
      const OutputSink sink(args, tile);
      if (!takes(tile, sink, false)) continue;
      full_.wait(round_);
#pragma unroll 2
      for (u32 chunk = thread_id() - kMathThreads - 32; chunk < tile.rows() * kRowChunks; chunk += 32 * kStorers) {
        const u32 row = chunk / kRowChunks;
        const u32 column = chunk % kRowChunks * 8;
        if (kCompiledN % kTileN != 0 && !tile.has_column(column)) continue;
        at<Words<4>>(sink.address(row, column)) = at<Words<4>>(place_of(row, 2 * column));
      }
      pass_on(empty_);
    }
  }

 private:
  // Swizzled, so that a warp's four tokens lie in different banks.
  METHOD u8* place_of(u32 row, u32 byte) const { return rows_ + row * kRowBytes + (byte ^ row / 2 % 4 * 32); }

  METHOD void pass_on(Barrier barrier) {
    barrier.arrive();
    ++round_;
  }

  u8* rows_;
  Barrier full_;
  Barrier empty_;
  u32 round_ = 0;
};
