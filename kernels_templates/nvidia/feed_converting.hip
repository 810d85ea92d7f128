// The feeders of the family `wgmma` where they convert A themselves.
#pragma once
#include "nvidia/activations.hip"
#include "nvidia/overlap.hip"
#include "nvidia/ring.hip"

// A job is eight tokens of one step. The feeders take jobs in turn, and request them half a ring ahead.
DEVICE void feed(const KernelArguments& args, const Scheduler& scheduler, const TensorMap*,
                 const ActivationRing& ring) {
  const Tile& tile = scheduler.tile();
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
