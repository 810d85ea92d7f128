// In place of given_rows.hip, for the rows that take_rows.hip converts.
#pragma once
#include "common/slots.hip"
#include "common/take_rows.hip"

DEVICE void convert_given_rows(const KernelArguments& args, u32 group, u32 groups) {
  const ExpertArguments& experts = experts_of(args);
  take_rows(experts.conversion, group, groups, [&](u32 row) -> RowSource {
    if constexpr (kGrouping == Grouping::masked) {
      return {static_cast<int>(row % args.rows) < static_cast<const int*>(experts.ids)[row / args.rows], row, row};
    }
    // Nothing has written the intermediate's rows of slots without an expert.
    if (kGrouping == Grouping::moe_down && experts.is_listed) {
      const int own = experts.rows_of_slots                    ? experts.rows_of_slots[row]
                      : expert_of_slot(args, row) == kNoExpert ? -1
                                                               : row;
      return {own >= 0, static_cast<u32>(greater(own, 0)), static_cast<u32>(greater(own, 0))};
    }
    if (!kGathers || !experts.weighs_input) return {true, row, row};
    const u32 weight = bits_at(experts.slot_weights, experts.slot_weight_dtype, row);
    return {true, row, row / greater(kTopK, 1), true, value_of_bits(weight, experts.slot_weight_dtype)};
  });
}
