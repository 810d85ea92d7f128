// quant=separate: a launch that quantises A into the workspace, one fragment per wave.
// The generator also defines kPrepareWaves.
#pragma once
#include "cdna/global_reader.hip"
#include "cdna/product.hip"

struct OneFragment : GivenActivations {
  static constexpr int kFragments = 1;
};

KERNEL(kPrepareWaves* kWaveSize) fp4jit_prepare(KERNEL_PARAMETERS) {
  constexpr u32 kGroupsPerRow = ceil_div(kK, kPrepareWaves * kStepK);
  const KernelArguments args = at_own_batch(KERNEL_ARGUMENTS);
  const int first_row = group_x() / kGroupsPerRow * kFragmentRows;
  const int k = (group_x() % kGroupsPerRow * kPrepareWaves + wave_id()) * kStepK;
  if (first_row >= rows_m(args) || k >= kK) return;

  const Tile tile = {first_row / kTileM * kTileM, 0, static_cast<int>(group_y()), 0};
  const GlobalReader<OneFragment> reader(args, tile, first_row - tile.m);
  constexpr bool kMayOverrun = kK % kStepK != 0;
  Slab<OneFragment> slab;
  slab.load(reader.step<kMayOverrun>(k));
  const int own_k = k + lane_group() * kChunkK;
  const PackedChunk packed = quantise(slab.chunk<kMayOverrun>(0, own_k), quantiser_global_scale(args));

  if (first_row + lane_row() >= rows_m(args) || own_k >= kK) return;
  using Output = PreparedActivations;
  const Row row = Output::row(args, tile, first_row - tile.m + lane_row());
  *reinterpret_cast<Piece*>(const_cast<u8*>(row.values) + Output::value_offset(own_k / 2)) = packed.codes;
  UNROLL for (int i = 0; i < kScalesPerChunk; ++i) {
    const_cast<u8*>(row.scales)[Output::scale_offset(own_k / kBlockK + i)] = packed.scales >> (8 * i);
  }
}
