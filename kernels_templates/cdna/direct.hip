// The family `direct`, for few rows of A. No weight is used by two waves of a workgroup, so weights pass by the LDS,
// and waves meet only to add their sums, or to share A.
#pragma once
#include "cdna/finish.hip"
#include "cdna/register_pipeline.hip"
#include "cdna/row_factors.hip"
#include "cdna/shared_activations.hip"

KERNEL(kThreads) fp4jit_multiply(KERNEL_PARAMETERS) {
  SHARED u8 lds[kSharedBytes + greater(kGivenBytes, kFinishBytes)];
  auto* const shared = reinterpret_cast<SharedStep*>(lds);
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return;
  const Tile tile = scheduler.tile();
  const ActivationSharer<kShares> sharer(args, tile, lds + kSharedBytes);
  const Wave wave = own_wave();

  RegisterPipeline<SharedStep, kShares> pipeline(args, tile, wave, shared);
  pipeline.fill();

  const Epilogue epilogue = prepare_finish(args, tile);
  const PlainOutput plain(epilogue);
  const float global_scale = a_global_scale(args);
  const RowFactors factors(tile, wave);
  sharer.publish(global_scale, shared);
  Sums sums = {};
  pipeline.run(global_scale, sums);

  factors.apply(sums);
  finish(args, tile, wave, epilogue, plain, sums, lds + kSharedBytes);
}
