// The family `wgmma` (sm_90), for tiles of many tokens. Feeder warps keep a ring of activation images full: they
// convert A themselves, or fetch what fp4jit_prepare has converted once for all tiles. Math warps stream their own
// weights, and widen the next 64 values while the tensor cores multiply the last.
// The generator adds kFeederWarps, kMathRegisters, kFeederRegisters and the WGMMA_ macros, which depend on
// kTileM.
#include "nvidia/overlap.hip"
#include "nvidia/ring.hip"
#include "nvidia/shared_tiles.hip"
#include "nvidia/sum_buffer.hip"

using Slot = ActivationRing::Slot;
static_assert(!kCopiesRows || (kUsedAsItIs && kFeederWarps == 4));

DEVICE u8* prepared_image(const KernelArguments& args, const Tile& tile, int step) {
  return region(args, Region::prepared) + (Scheduler::row_tile_index(args, tile) * kSteps + step) * kImageBytes;
}

// ---- Feeder warps

DEVICE void feed_by_tma(const KernelArguments& args, Scheduler scheduler, const TensorMap* map,
                        const ActivationRing& ring) {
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

// The tokens of a tile, wherever they lie, become images as they are. Eight lanes copy a line of one row, so the four
// feeders take 16 rows in a turn. Rows that the tile lacks keep what the image held, which no output depends on.
DEVICE void feed_gathering(const KernelArguments& args, Scheduler scheduler, const ActivationRing& ring) {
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
      const int k = step * kStepK + own_k;
      const u8* const source = args.a + 2 * k;
      const u32 place = shared_address(ring.image(slot)) + image_offset(own_row, 0, lane_id() % 8);
      ring.wait_until_free(slot);
      UNROLL for (int turn = 0; turn < ceil_div(kTileM, 16); ++turn) {
        const u32 input = __shfl_sync(kAllLanes, inputs[turn / 8], turn % 8 * 4 + lane_id() / 8);
        if (16 * turn >= rows_left) continue;
        UNROLL for (int atom = 0; atom < 2; ++atom) {
          copy_or_zero_async(place + 16 * turn * 128 + atom * kAtomBytes,
                             source + input * args.a_row_stride + 128 * atom, within_k(k + 64 * atom));
        }
      }
      ring.publish_when_landed(slot);
    }
  } while (scheduler.advance());
  commit_copies();
  wait_for_copies<0>();
}

// A job is eight tokens of one step. The feeders take jobs in turn, and request them half a ring ahead.
DEVICE void feed_converting(const KernelArguments& args, const Tile& tile, const ActivationRing& ring) {
  const Range slice = tile.steps;
  constexpr int kStepsAhead = ActivationRing::kHoldsWholeSlice ? ActivationRing::kSlots : ActivationRing::kSlots / 2;
  constexpr int kJobsAhead = greater(1, lesser(kStepsAhead * kTokenGroups / kFeederWarps, 8));
  const u32 first = warp_id() - kMathWarps;
  const u32 jobs = (slice.end - slice.begin) * kTokenGroups;
  const auto rows_of = [&](u32 job) {
    return EightRows<>(args, tile, slice.begin + job / kTokenGroups, job % kTokenGroups * 8);
  };
  const auto request = [&](u32 job) {
    if (job < jobs) {
      const Slot slot(job / kTokenGroups);
      ring.wait_until_free(slot);
      rows_of(job).request(ring.image(slot));
    }
    commit_copies();
  };

  before_first_access(rows_of(first).first_addresses());
  request(first);
#pragma unroll 1
  for (int ahead = 1; ahead < kJobsAhead; ++ahead) request(first + ahead * kFeederWarps);
  const float global_scale = a_global_scale(args);
#pragma unroll 1
  for (u32 job = first; job < jobs; job += kFeederWarps) {
    const Slot slot(job / kTokenGroups);
    wait_for_copies<kJobsAhead - 1>();
    if constexpr (!kUsedAsItIs) rows_of(job).convert(ring.image(slot), ring.image(slot), global_scale);
    ring.publish(slot);
    request(job + kJobsAhead * kFeederWarps);
  }
}

// ---- Math warps

#define WGMMA(type)                                                                                                 \
  asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32." type "." type " " WGMMA_OPERANDS ", 1, 1, 1, 0;" \
               : WGMMA_SUMS(sums)                                                                                   \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(descriptor))

// How wgmma finds an image. Its low bits are the address, in units of 16 bytes.
DEVICE u64 descriptor_of(const u8* image) {
  constexpr u64 kSwizzle128 = u64{1} << 62;
  constexpr u64 kEightTokensApart = u64{8 * 128 / 16} << 32;
  return kSwizzle128 | kEightTokensApart | (shared_address(image) & 0x3FFFF) / 16;
}

DEVICE void wgmma(Accumulators& sums, const Words<4>& weights, u64 descriptor) {
  if constexpr (kOperandType == DType::bf16) {
    WGMMA("bf16");
  } else {
    WGMMA("f16");
  }
}

template <int kBatchesInFlight>
DEVICE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kBatchesInFlight) : "memory");
}

// Keeps the compiler from moving its own uses of the accumulators past this point.
DEVICE void pin(Accumulators (&sums)[kRowGroups]) {
  UNROLL for (int group = 0; group < kRowGroups; ++group) {
    UNROLL for (int i = 0; i < 4 * kTokenGroups; ++i) asm volatile("" : "+f"(sums[group][i])::"memory");
  }
}

// Two batches a step at least: a lone one would be widened into the registers that the tensor cores are reading.
constexpr int kBatchWords = 2;

DEVICE void start_batch(Accumulators& sums, WideWord (&wide)[kBatchWords], u64 image, int first_word) {
  UNROLL for (int i = 0; i < 8 * kBatchWords;
              ++i) asm volatile("" : "+r"(wide[i / 8].operand[i / 4 % 2][i % 4])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int word = 0; word < kBatchWords; ++word) {
    UNROLL for (int atom = 0; atom < 2 * kPlanes; ++atom) {
      const int block = first_word + word;
      const int offset = kNaturalOrder
                             ? atom / 2 * kPlaneBytes + block / 2 * kAtomBytes + block % 2 * 64 + atom % 2 * 32
                             : atom * kAtomBytes + block * 32;
      wgmma(sums, wide[word].operand[atom % 2], image + offset / 16);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

DEVICE void multiply(WeightStream& stream, const ActivationRing& ring, Slot& slot, int wave_k, int steps,
                     Accumulators (&sums)[kRowGroups]) {
  Slot previous = slot;
  pin(sums);
#pragma unroll 1
  for (int step = wave_k; step < steps; step += kWavesK) {
    LaneWeights weights[kRowGroups];
    stream.next(weights);
    const bool excess = has_excess(weights);
    const u64 image = descriptor_of(ring.image(slot));
    UNROLL for (int batch = 0; batch < 4 / kBatchWords * kRowGroups; ++batch) {
      const int group = batch % kRowGroups;
      const int first_word = batch / kRowGroups * kBatchWords;
      WideWord wide[1][kBatchWords];
      // Warps can differ here, but all four must come to the same wgmma.
      if (__builtin_expect(excess, 0)) {
        widen<true>(&weights[group], first_word, wide);
      } else {
        widen<false>(&weights[group], first_word, wide);
      }
      if (batch == 0) ring.wait_until_full(slot);
      start_batch(sums[group], wide[0], image, first_word);
      wait_for_multiplies<1>();
      if (batch == 0 && step >= kWavesK) ring.release(previous);
    }
    previous = slot;
    slot.advance(kWavesK);
  }
  wait_for_multiplies<0>();
  if constexpr (kManyTiles) ring.release(previous);
  pin(sums);
}

DEVICE void compute(const KernelArguments& args, Scheduler scheduler, const ActivationRing& ring, u8* shared) {
  const int wave_n = warp_id() % kWavesN;
  const int wave_k = warp_id() / kWavesN;
  const auto stream_of = [&](const Tile& tile) {
    return WeightStream(args, tile, wave_n * kWarpRows, wave_k, weight_ring(shared, warp_id()));
  };
  const Reduction reduction(shared);
  WeightStream stream = stream_of(scheduler.tile());
  before_first_access(stream.first_addresses());
  stream.fill();
  before_activations(args);
  Slot slot(wave_k);
  for (bool more = true; more;) {
    const Tile tile = scheduler.tile();
    const WarpEpilogue epilogue(args, tile, wave_n);
    Accumulators sums[kRowGroups] = {};
    multiply(stream, ring, slot, wave_k, tile.steps.end - tile.steps.begin, sums);
    more = scheduler.advance();
    // The next tile's weights travel while this one is stored.
    if (more) {
      stream = stream_of(scheduler.tile());
      stream.fill();
    } else {
      after_main_loop();
    }
    if (kSharedTiles != 0 && tile.steps.end - tile.steps.begin != kSteps) {
      if (!SharedTile(args, Scheduler::sharers_of(args, tile)).complete(sums)) continue;
    }
    reduction.finish(args, sums, wave_n, wave_k, epilogue);
  }
}

DEVICE void run_warps(const KernelArguments& args, const TensorMap* map) {
  u8* const shared = dynamic_shared_memory();
  const ActivationRing ring(shared);
  if constexpr (kGrouped) ring.initialise();
  before_scheduling(args);
  const Scheduler scheduler(args);
  if (scheduler.is_idle()) return before_activations(args);
  if constexpr (!kGrouped) ring.initialise();

  if (warp_id() >= kMathWarps) {
    if constexpr (kMathRegisters != 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFeederRegisters));
    SumBuffer::announce();
    before_activations(args);
    if constexpr (kSeparate || kTma) {
      feed_by_tma(args, scheduler, map, ring);
    } else if constexpr (kCopiesRows) {
      feed_gathering(args, scheduler, ring);
    } else {
      feed_converting(args, scheduler.tile(), ring);
    }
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
