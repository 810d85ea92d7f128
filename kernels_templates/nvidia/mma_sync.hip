// The matrix instruction that every chip has: 16 rows by 8 tokens by 16 values.
#pragma once
#include "nvidia/widen.hip"

#define MMA_SYNC(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "r"(tokens_low), "r"(tokens_high))

DEVICE void mma(float* sums, const Words<4>& weights, u32 tokens_low, u32 tokens_high) {
  if constexpr (kOperandType == DType::bf16) {
    MMA_SYNC("bf16");
  } else {
    MMA_SYNC("f16");
  }
}
