// The family `wgmma` (sm_90), for tiles of many tokens. Feeder warps keep a ring of activation images full: they
// convert A themselves, or fetch what fp4jit_prepare has converted once for all tiles. Math warps stream their own
// weights, and widen the next 64 values while the tensor cores multiply the last.
// The generator adds kFeederWarps, kMathRegisters, kFeederRegisters and the WGMMA_ macros, which depend on kTileM.
#include "hopper/reduce.hip"
#include "hopper/ring.hip"
#include "hopper/weight_stream.hip"

static_assert(ActivationRing::kBytes + kMathWarps * WeightStream::kRingBytes <=
              (kSumsOffset ? kSumsOffset : kControlOffset));

using Slot = ActivationRing::Slot;

DEVICE u8* prepared_image(const KernelArguments& args, const Tile& tile, int step) {
  const i64 row_tile = tile.batch * static_cast<i64>(tiles_m(args)) + tile.m / kTileM;
  return args.prepared + (row_tile * kSteps + step) * kImageBytes;
}

// ---- Feeder warps

DEVICE void feed_prepared(const KernelArguments& args, const Tile& tile, Range slice, const ActivationRing& ring) {
  if (thread_id() != kMathThreads) return;
  before_first_access(bits_of(prepared_image(args, tile, slice.begin)));
  for (int step = 0; step < slice.end - slice.begin; ++step) {
    ring.wait_until_free(Slot(step));
    ring.fetch(Slot(step), prepared_image(args, tile, slice.begin + step));
  }
}

// A job is eight tokens of one step. The feeders take jobs in turn, and request them half a ring ahead.
DEVICE void feed_converting(const KernelArguments& args, const Tile& tile, Range slice, const ActivationRing& ring) {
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
  const float global_scale = global_scale_if_used(args);
#pragma unroll 1
  for (u32 job = first; job < jobs; job += kFeederWarps) {
    const Slot slot(job / kTokenGroups);
    wait_for_copies<kJobsAhead - 1>();
    rows_of(job).convert(ring.image(slot), ring.image(slot), global_scale);
    ring.publish(slot);
    request(job + kJobsAhead * kFeederWarps);
  }
}

// ---- Math warps

#define WGMMA(type)                                                                                                 \
  asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE ".f32." type "." type " " WGMMA_OPERANDS ", 1, 1, 1, 0;" \
               : WGMMA_SUMS(sums)                                                                                   \
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(descriptor))

DEVICE void wgmma(Accumulators& sums, const Words<4>& weights, u32 tokens_address_over_16) {
  constexpr u64 kSwizzle128 = u64{1} << 62;
  constexpr u64 kEightTokensApart = u64{8 * 128 / 16} << 32;
  const u64 descriptor = kSwizzle128 | kEightTokensApart | tokens_address_over_16;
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

constexpr int kBatchWords = 2;

DEVICE void start_batch(Accumulators& sums, WideWord (&wide)[kBatchWords], u32 image_address_over_16, int first_word) {
  UNROLL for (int i = 0; i < 8 * kBatchWords;
              ++i) asm volatile("" : "+r"(wide[i / 8].operand[i / 4 % 2][i % 4])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int word = 0; word < kBatchWords; ++word) {
    UNROLL for (int atom = 0; atom < 2 * kPlanes; ++atom) {
      const int offset = atom * kAtomBytes + (first_word + word) * 32;
      wgmma(sums, wide[word].operand[atom % 2], image_address_over_16 + offset / 16);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

DEVICE void multiply(WeightStream& stream, const ActivationRing& ring, int wave_k, int steps,
                     Accumulators (&sums)[kRowGroups]) {
  Slot slot(wave_k);
  Slot previous = slot;
  pin(sums);
#pragma unroll 1
  for (int step = wave_k; step < steps; step += kWavesK) {
    LaneWeights weights[kRowGroups];
    stream.next(weights);
    const bool excess = has_excess(weights);
    const u32 image = (shared_address(ring.image(slot)) & 0x3FFFF) / 16;
    UNROLL for (int batch = 0; batch < 4 / kBatchWords * kRowGroups; ++batch) {
      const int group = batch % kRowGroups;
      const int first_word = batch / kRowGroups * kBatchWords;
      WideWord wide[1][kBatchWords];
      widen(weights + group, first_word, excess, wide);
      if (batch == 0) ring.wait_until_full(slot);
      start_batch(sums[group], wide[0], image, first_word);
      wait_for_multiplies<1>();
      if (batch == 0 && step >= kWavesK) ring.release(previous);
    }
    previous = slot;
    slot.advance(kWavesK);
  }
  wait_for_multiplies<0>();
  pin(sums);
}

extern "C" __global__ void CLUSTER_ATTRIBUTE __launch_bounds__(kMathThreads + 32 * kFeederWarps, 1)
    fp4jit_multiply(KERNEL_PARAMETERS) {
  u8* const shared = dynamic_shared_memory();
  const KernelArguments args = KERNEL_ARGUMENTS;
  const Tile tile = own_tile<kBand>(args);
  const Range slice = slice_steps<kSteps>(tile.slice);
  const ActivationRing ring(shared);
  ring.initialise();

  if (warp_id() >= kMathWarps) {
    if constexpr (kMathRegisters != 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFeederRegisters));
    if constexpr (kSeparate) {
      feed_prepared(args, tile, slice, ring);
    } else {
      feed_converting(args, tile, slice, ring);
    }
  } else {
    if constexpr (kMathRegisters != 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMathRegisters));
    const int wave_n = warp_id() % kWavesN;
    const int wave_k = warp_id() / kWavesN;
    const Reduction reduction(args, tile, shared);
    WeightStream stream(args, tile.batch, tile.n + wave_n * 16 * kRowGroups, {slice.begin + wave_k, slice.end},
                        shared + ActivationRing::kBytes + warp_id() * WeightStream::kRingBytes);
    // After fp4jit_prepare the weights need not wait: it does not write them, and it lets this kernel start
    // only when all earlier work is complete.
    if constexpr (!kSeparate) before_first_access(stream.first_addresses());
    stream.fill();
    if constexpr (kSeparate) before_first_access(bits_of(args.c));
    const Epilogue epilogue(args, tile.batch, kSumScale);

    Accumulators sums[kRowGroups] = {};
    multiply(stream, ring, wave_k, slice.end - slice.begin, sums);
    after_main_loop();
    reduction.finish(sums, wave_n, wave_k, epilogue);
  }
}
