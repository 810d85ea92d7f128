// Programmatic dependent launch: how a kernel overlaps its neighbours in the stream. The generator defines kOverlap.
#pragma once
#include "common/problem.hip"
#include "nvidia/ptx.hip"

// kOverlap: 0 is an ordinary launch. Otherwise the kernel may start while its predecessor runs, and lets its own
// successor start as soon as it has waited (1), when its main loop ends (2), or at its exit (3). An early successor
// that fits on only a few multiprocessors crowds onto those, so no choice is best everywhere.
DEVICE void take_turn(u64 addresses) {
  if constexpr (kOverlap != 0) wait_for_predecessor(addresses);
  if constexpr (kOverlap == 1) let_successor_start();
}

DEVICE void before_first_access(u64 addresses) {
  if constexpr (!kGrouped && !kFollowsConversion) take_turn(addresses);
}

// A grouped product's first access is that of its scheduler. A layer's second product starts only once the first has
// waited, so it may read the list and its weights at once, and waits for its activations. So does a dense product after
// the step that converts its A.
DEVICE bool starts_early(const KernelArguments& args) {
  if constexpr (kGrouping == Grouping::moe_down) return experts_of(args).is_listed;
  return kFollowsConversion;
}

DEVICE void before_scheduling(const KernelArguments& args) {
  if (kGrouped && !starts_early(args)) take_turn(1);
}

// Also before an idle workgroup leaves: a kernel that ends must have seen its predecessor end.
DEVICE void before_activations(const KernelArguments& args) {
  if (starts_early(args)) take_turn(1);
}

DEVICE void after_main_loop() {
  if constexpr (kOverlap == 2) let_successor_start();
}

// For the steps around a product. Their successor launches while they run, and as soon as any step of the call has
// waited.
DEVICE void begin_small_step(bool call_has_waited = false, u64 addresses = 1) {
  if constexpr (kOverlap != 0) {
    if (call_has_waited) let_successor_start();
    wait_for_predecessor(addresses);
    let_successor_start();
  }
}
