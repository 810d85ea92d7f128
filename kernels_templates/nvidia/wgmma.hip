// The families `wgmma` and `wgmma8` (sm_90), for tiles of many tokens. Feeder warps keep a ring of activation images
// full, and math warps stream their own weights past it. The generator chooses the files with feed() and multiply(),
// and adds kFeederWarps, kPrefetches, kMathRegisters, kFeederRegisters and FOR_EACH_WGMMA, which names the numbers of
// tokens that a wgmma may take. Each has its macros WGMMA_SUMS_ and WGMMA_OPERANDS_.
#include "nvidia/output_stage.hip"
#include "nvidia/overlap.hip"
#include "nvidia/ring.hip"
#include "nvidia/row_factors.hip"
#include "nvidia/shared_tiles.hip"
#include "nvidia/sum_buffer.hip"
#include "nvidia/turns.hip"

DEVICE void compute(const KernelArguments& args, Scheduler scheduler, const ActivationRing& ring, u8* shared) {
  const int wave_n = warp_id() % kWavesN;
  const int wave_k = kWavesK == 1 ? 0 : warp_id() / kWavesN;
  const auto stream_of = [&](const Tile& tile) {
    return MathWarpsStream(args, tile, wave_n * kWarpRows, wave_k, weight_ring(shared, warp_id()));
  };
  const Reduction reduction(shared);
  OutputStage stage(shared);
  MathWarpsStream stream = stream_of(scheduler.tile());
  before_first_access(stream.first_addresses());
  stream.fill();
  before_activations(args);
  RowFactors factors(shared);
  factors.request(scheduler.tile());
  Slot slot(wave_k);
  Turns().begin();
  for (bool more = true; more;) {
    const Tile tile = scheduler.tile();
    const WarpEpilogue epilogue(args, tile, wave_n);
    Accumulators sums[kRowGroups] = {};
    multiply(tile, stream, ring, slot, wave_k, factors, sums);
    factors.apply(sums);
    more = scheduler.advance();
    // The next tile's weights travel while this one is stored.
    if (more) {
      stream = stream_of(scheduler.tile());
      stream.fill();
      factors.request(scheduler.tile());
    } else {
      after_main_loop();
    }
    if (kSharedTiles != 0 && tile.steps.end - tile.steps.begin != kSteps) {
      if (!SharedTile(args, Scheduler::sharers_of(args, tile)).complete(sums)) continue;
    }
    if (OutputStage::takes(tile, epilogue.sink, !more)) {
      stage.put(epilogue, sums);
    } else {
      reduction.finish(args, sums, wave_n, wave_k, epilogue);
    }
  }
  Turns().end();
}

DEVICE void run_warps(const KernelArguments& args, const TensorMap* map) {
  u8* const shared = dynamic_shared_memory();
  const ActivationRing ring(shared);
  OutputStage stage(shared);
  stage.initialise();
  if constexpr (kGrouped) ring.initialise();
  before_scheduling(args);
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return before_activations(args);
  if constexpr (!kGrouped) ring.initialise();

  if (warp_id() >= kMathWarps) {
    if constexpr (kMathRegisters != 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFeederRegisters));
    SumBuffer::announce();
    before_activations(args);
    if (OutputStage::kExists && warp_id() != kMathWarps) return stage.store_all(args, scheduler);
    feed(args, scheduler, map, ring);
    if constexpr (SumBuffer::kRanks > 1) {
      __syncwarp();
      SumBuffer::wait_for_room();
    }
  } else {
    if constexpr (kMathRegisters != 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMathRegisters));
    compute(args, scheduler, ring, shared);
  }
}

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(kMathThreads + 32 * kFeederWarps, 1)
#if USES_TMA
    fp4jit_multiply(const KernelArguments args, const __grid_constant__ TensorMap map) {
  run_warps(args, &map);
}
#else
    fp4jit_multiply(KERNEL_PARAMETERS) {
  run_warps(KERNEL_ARGUMENTS, nullptr);
}
#endif
