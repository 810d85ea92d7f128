// The family `slot` for a layer's second product. A workgroup takes some columns of one token, with a team of the
// config's waves for each of its slots. A team converts its row if that is needed, and the workgroup adds the token's
// outputs. So this is the product's only launch.
#pragma once
#include "cdna/held_row.hip"
#include "cdna/register_pipeline.hip"
#include "common/slot_output.hip"

static_assert(kGrouping == Grouping::moe_down && kTileM == 1 && kTileN <= kThreads);

struct TeamMemory {
  HeldRow row;
  alignas(Floats) float sums[kWavesK][kTileN];  // the first row then takes the slot's weighted outputs
};

DEVICE void post_sums(const Wave& wave, const Sums& sums, float factor, TeamMemory& memory) {
  if (lane_row() != 0) return;
  auto* const quads = reinterpret_cast<Floats*>(&memory.sums[wave.k][Weights::first_row(wave)]);
  UNROLL for (int n = 0; n < kFragmentsN; ++n) quads[n * 4 + lane_group()] = sums.of[0][n] * factor;
}

KERNEL(kTopK* kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED TeamMemory teams[kTopK];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const u32 team = wave_id() / kWaves;
  const Wave wave = own_wave(wave_id() % kWaves);
  const u32 column = wave_id() % kWaves * kWaveSize + lane_id();
  const u32 token = Scheduler::own_token(args);
  const Tile tile = Scheduler::tile_of_slot(args, token * kTopK + team);
  const bool has_expert = tile.has_row(0);
  TeamMemory& memory = teams[team];

  RowConverter<> converter(column);
  RegisterPipeline<RowStep, true> pipeline(args, tile, wave, memory.row.steps);
  if (has_expert) {
    converter.request(args, tile);
    pipeline.fill();
  }
  const SlotOutput output(args, tile, token * kTopK + team, column);
  const float factor = converter.publish(args, memory.row);

  Sums sums = {};
  if (has_expert) pipeline.run(1.0f, sums);
  post_sums(wave, sums, factor, memory);
  barrier();
  if (column < kTileN) memory.sums[0][column] = output.store_and_weigh(&memory.sums[0][column]);
  barrier();
  if (team == 0 && column < kTileN && tile.has_column(column))
    add_slots(args, tile, token, column, [&](int slot) INLINED { return teams[slot].sums[0][column]; });
}
