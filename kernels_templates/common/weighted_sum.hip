// A layer's last step: adds each token's rows of C in the order of its slots. The family defines begin_small_step().
#pragma once
#include "common/numbers.hip"
#include "common/slots.hip"

// The row of C that each of a token's slots has, or -1.
DEVICE void rows_of_token(const KernelArguments& args, u32 token, int (&rows)[kTopK]) {
  if (const int* const sorted = experts_of(args).rows_of_slots) {
    UNROLL for (int j = 0; j < kTopK; ++j) rows[j] = sorted[token * kTopK + j];
    return;
  }
  experts_of_slots(args, token * kTopK, 1, rows);
  UNROLL for (int j = 0; j < kTopK; ++j) rows[j] = rows[j] == kNoExpert ? -1 : token * kTopK + j;
}

extern "C" __global__ __launch_bounds__(kSumThreads) void fp4jit_sum(KERNEL_PARAMETERS) {
  constexpr u32 kPieces = kCompiledN / kSumColumns;  // of a row
  using Piece = Words<kSumColumns / 2>;
  const KernelArguments args = KERNEL_ARGUMENTS;
  const ExpertArguments& experts = experts_of(args);
  const u32 group =
      after_loading_routing(group_x(), args, experts.rows_of_slots, experts.slot_weights, args.c, experts.y);
  const u64 index = u64{group} * kSumThreads + thread_id();
  const bool exists = index / kPieces < args.rows;
  const u32 token = exists ? index / kPieces : 0;
  const u32 piece = index % kPieces;

  // This step starts only once the product has waited, so all but the product's outputs can be read at once.
  int own_rows[kTopK];
  rows_of_token(args, token, own_rows);
  float weights[kTopK];
  values_at(experts.slot_weights, experts.slot_weight_dtype, [&](int j) { return token * kTopK + j; }, weights);
  begin_small_step();
  if (!exists) return;

  // Without a branch, all loads are under way at once. The first row may hold anything.
  Piece terms[kTopK];
  UNROLL for (int j = 0; j < kTopK; ++j) {
    terms[j] = reinterpret_cast<const Piece*>(args.c + greater(own_rows[j], 0) * args.c_row_stride)[piece];
  }
  float sums[kSumColumns] = {};
  UNROLL for (int j = 0; j < kTopK; ++j) {
    const float weight = own_rows[j] < 0 || experts.weighs_input ? 1.0f : weights[j];
    UNROLL for (int i = 0; i < kSumColumns / 2; ++i) terms[j][i] = own_rows[j] < 0 ? 0 : terms[j][i];
    UNROLL for (int i = 0; i < kSumColumns; ++i) sums[i] += weight * pair_value<kOutType>(terms[j][i / 2], i % 2);
  }
  reinterpret_cast<Piece*>(experts.y + token * experts.y_row_stride)[piece] = rounded<kOutType>(sums);
}
