// The feeder of the wgmma families where TMA brings the images: of A as it is, or as fp4jit_prepare has made them.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/overlap.hip"
#include "nvidia/ring.hip"

DEVICE u8* prepared_image(const KernelArguments& args, const Tile& tile, int step) {
  return region(args, Region::prepared) + (Scheduler::row_tile_index(args, tile) * kSteps + step) * kImageBytes;
}

// A tile with few steps is over before the next one's weights could arrive. In sm90-v1 they follow each other in
// memory.
DEVICE void prefetch_weights(const KernelArguments& args, const Tile& tile) {
  const u32 rows = lesser(tile.n_end - tile.n, kTileN);
  const Row first = weights_at(args, tile, tile.n);
  prefetch_in_bulk(first.values, rows * (kK / 2));
  prefetch_in_bulk(first.scales, rows * (kK / block_size(kWeightFormat)));
}

DEVICE void feed(const KernelArguments& args, Scheduler scheduler, const TensorMap* map, const ActivationRing& ring) {
  if (thread_id() != kMathThreads) return;
  const Tile& tile = scheduler.tile();
  if constexpr (kTma) map->prefetch();
  before_first_access(bits_of(kTma ? args.a : prepared_image(args, tile, tile.steps.begin)));
  Slot slot(0);
  for (;;) {
#pragma unroll 1
    for (int step = tile.steps.begin; step < tile.steps.end; ++step, slot.advance(1)) {
      // Large images would hold up the first weights and each other.
      if (kImageBytes >= 32 * 1024 && slot.index == 1 && slot.round == 0) ring.wait_until_full(Slot(0));
      ring.wait_until_free(slot);
      if constexpr (kTma) {
        ring.fetch(slot, *map, step, tile.m, Scheduler::a_matrix_of(args, tile));
        if constexpr (kWidensAhead) ring.fetch_widened(slot, widened_record(args, tile, step));
      } else {
        ring.fetch(slot, prepared_image(args, tile, step));
      }
    }
    if (!scheduler.advance()) return ring.drain(slot);
    if constexpr (kPrefetches) prefetch_weights(args, tile);
  }
}
