// The feeder of the wgmma families where TMA brings the images: of A as it is, or as fp4jit_prepare has made them.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/overlap.hip"
#include "nvidia/ring.hip"

DEVICE u8* prepared_image(const KernelArguments& args, const Tile& tile, int step) {
  return region(args, Region::prepared) + (Scheduler::row_tile_index(args, tile) * kSteps + step) * kImageBytes;
}

DEVICE void feed(const KernelArguments& args, Scheduler scheduler, const TensorMap* map, const ActivationRing& ring) {
  if (thread_id() != kMathThreads) return;
  const Tile& tile = scheduler.tile();
  if constexpr (kTma) map->prefetch();
  before_first_access(bits_of(kTma ? args.a : prepared_image(args, tile, tile.steps.begin)));
  Slot slot(0);
  do {
#pragma unroll 1
    for (int step = tile.steps.begin; step < tile.steps.end; ++step, slot.advance(1)) {
      // Large images would hold up the first weights and each other.
      if (kImageBytes >= 32 * 1024 && slot.index == 1 && slot.round == 0) ring.wait_until_full(Slot(0));
      ring.wait_until_free(slot);
      if constexpr (kTma) {
        ring.fetch(slot, *map, step, tile.m, Scheduler::a_matrix_of(args, tile));
      } else {
        ring.fetch(slot, prepared_image(args, tile, step));
      }
    }
  } while (scheduler.advance());
}
