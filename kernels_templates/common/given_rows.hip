// From the rows that the caller gave to those that a grouped product takes: weighted, quantised or both.
// The generator defines kGivenType, and kQuantisesGiven. A family that takes FP4 defines quantise_pairs().
#pragma once
#include "common/problem.hip"
#include "common/quantise.hip"

// A template, so that other types need not compile.
template <DType kGiven>
DEVICE void convert_given_block(const KernelArguments& args, u32 row, u32 block) {
  constexpr int kBlock = block_size(kWeightFormat);
  using Pairs = Words<kBlock / 2>;
  const ExpertArguments& experts = experts_of(args);
  const bool weighs = kGathers && experts.weighs_input;
  const u32 given_row = weighs ? row / greater(kTopK, 1) : row;
  Pairs pairs =
      reinterpret_cast<const Pairs*>(experts.conversion.given + given_row * experts.conversion.row_stride)[block];
  if (weighs) {
    const float weight =
        value_of_bits(bits_at(experts.slot_weights, experts.slot_weight_dtype, row), experts.slot_weight_dtype);
    UNROLL for (int i = 0; i < kBlock / 2; ++i) {
      pairs[i] = round_pair<kGiven>(weight * pair_value<kGiven>(pairs[i], 0), weight * pair_value<kGiven>(pairs[i], 1));
    }
  }
  u8* const taken = const_cast<u8*>(args.a) + row * args.a_row_stride;
  if constexpr (kQuantisesGiven && kAType == DType::fp4) {
    const auto quantised = quantise_pairs<kGiven>(pairs);
    reinterpret_cast<decltype(quantised.codes)*>(taken)[block] = quantised.codes;
    const_cast<u8*>(args.a_scale)[i64{row} * kWeightScaleColumns + block] = quantised.scales;
    return;
  } else if constexpr (kQuantisesGiven) {
    float values[kBlock];
    UNROLL for (int i = 0; i < kBlock; ++i) values[i] = pair_value<kGiven>(pairs[i / 2], i % 2);
    const float global_scale = args.a_global_scale_device ? *args.a_global_scale_device : args.a_global_scale;
    const auto quantised = quantise_block<kWeightFormat, activation_rule(kWeightFormat, kFp4Rule)>(
        values, largest_magnitude_bits(values), global_scale);
    UNROLL for (int i = 0; i < kBlock; ++i) values[i] = quantised.template value<kWeightFormat>(i);
    pairs = rounded<DType::bf16>(values);
  }
  reinterpret_cast<Pairs*>(taken)[block] = pairs;
}

// As workgroup `group` of `groups`, whose threads take the blocks in turn.
DEVICE void convert_given_rows(const KernelArguments& args, u32 group, u32 groups) {
  if constexpr (kGathers || kQuantisesGiven) {
    constexpr bool kMasked = kGrouping == Grouping::masked;
    const ExpertArguments& experts = experts_of(args);
    const u64 rows = args.rows * (kMasked ? kExperts : kGathers && experts.weighs_input ? kTopK : 1);
    const u64 first = u64{group} * kListThreads + thread_id();
    _Pragma("unroll 1") for (u64 index = first; index < rows * kWeightScaleColumns; index += groups * kListThreads) {
      const u32 row = index / kWeightScaleColumns;
      if (kMasked && static_cast<int>(row % args.rows) >= static_cast<const int*>(experts.ids)[row / args.rows])
        continue;
      convert_given_block<kGivenType>(args, row, index % kWeightScaleColumns);
    }
  }
}
