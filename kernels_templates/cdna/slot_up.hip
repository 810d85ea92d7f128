// The family `slot` for a layer's first product. A tile is one slot, whose row the workgroup converts for itself while
// its first weights are under way. So a layer of few tokens needs no launch ahead of this one.
#pragma once
#include "cdna/finish.hip"
#include "cdna/held_row.hip"
#include "cdna/register_pipeline.hip"

static_assert(kGrouping == Grouping::moe_up && kTileM == 1);

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED HeldRow row;
  SHARED u8 exchange[kFinishBytes];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return;
  const Tile tile = scheduler.tile();
  const Wave wave = own_wave();

  RowConverter<> converter(thread_id());
  converter.request(args, tile);
  RegisterPipeline<RowStep, true> pipeline(args, tile, wave, row.steps);
  pipeline.fill();
  const Epilogue epilogue = prepare_finish(args, tile);
  const float factor = converter.publish(args, row);

  Sums sums = {};
  pipeline.run(1.0f, sums);
  UNROLL for (int n = 0; n < kFragmentsN; ++n) sums.of[0][n] *= factor;
  finish(args, tile, wave, epilogue, PlainOutput(epilogue), sums, exchange);
}
