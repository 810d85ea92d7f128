// A slot is one choice of an expert by one token. Its id is the caller's data, so it can be anything.
#pragma once
#include "common/problem.hip"

constexpr int kNoExpert = -1;

// after_loading() what leads to a slot's expert, and whatever else a kernel needs for its first loads.
template <typename... Others>
DEVICE u32 after_loading_routing(u32 value, const KernelArguments& args, Others... others) {
  const ExpertArguments& routing = experts_of(args);
  return after_loading(value, routing.ids, routing.expert_map, routing.wide_ids, routing.global_experts,
                       routing.weighs_input, others...);
}

// The experts of kCount slots, `stride` apart. All loads of one kind are under way at once.
template <int kCount>
DEVICE void experts_of_slots(const KernelArguments& args, u32 first, u32 stride, int (&experts)[kCount]) {
  const ExpertArguments& routing = experts_of(args);
  const u32 slots = args.rows * kTopK;
  const auto slot = [&](int i) { return lesser(first + i * stride, slots - 1); };
  u64 ids[kCount];
  if (routing.wide_ids) {
    UNROLL for (int i = 0; i < kCount; ++i) ids[i] = static_cast<const u64*>(routing.ids)[slot(i)];
  } else {
    UNROLL for (int i = 0; i < kCount; ++i) ids[i] = static_cast<const u32*>(routing.ids)[slot(i)];
  }
  if (routing.expert_map) {
    UNROLL for (int i = 0; i < kCount; ++i) {
      const bool known = ids[i] < static_cast<u32>(routing.global_experts);
      const u32 local = routing.expert_map[known ? ids[i] : 0];
      ids[i] = known ? local : kExperts;
    }
  }
  UNROLL for (int i = 0; i < kCount; ++i) {
    experts[i] = ids[i] < u64{kExperts} && first + i * stride < slots ? static_cast<int>(ids[i]) : kNoExpert;
  }
}

DEVICE int expert_of_slot(const KernelArguments& args, u32 slot) {
  int expert[1];
  experts_of_slots(args, slot, 0, expert);
  return expert[0];
}

// The row of A that the slot's expert takes.
DEVICE int input_of_slot(const KernelArguments& args, u32 slot) {
  return experts_of(args).weighs_input ? slot : slot / greater(kTopK, 1);
}
