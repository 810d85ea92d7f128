// What the main loops of the family `wgmma8` share. The FP8 tensor cores keep 13 bits below a sum's first, so each span
// of kSpan steps starts from zero and is added to the sums in fp32, which also applies the weights' scales. To leave
// registers for that, a tile's tokens go in kParts parts.
#pragma once
#include "nvidia/images.hip"
#include "nvidia/warpgroup.hip"

static_assert(kRowGroups == 1 && kTokenGroups % kParts == 0 && !kNaturalOrder);

using PartSums = float[4 * kTokenGroups / kParts];

#define WGMMA(tokens, type, use, adds, ...)                                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #tokens "k32.f32.e5m2." type " " WGMMA_OPERANDS_##tokens ", " adds \
                                                                                                            ", 1, 1;" \
               : WGMMA_SUMS_##tokens(use, sums)                                                                       \
               : __VA_ARGS__, "l"(activations))

// Later parts claim to read the sums of the one before, or the assembler would give them further registers.
#define WGMMA_OF_PART(tokens, type, ...)         \
  if (index != 0)                                \
    WGMMA(tokens, type, "+f", "1", __VA_ARGS__); \
  else if (part != 0)                            \
    WGMMA(tokens, type, "+f", "0", __VA_ARGS__); \
  else                                           \
    WGMMA(tokens, type, "=f", "0", __VA_ARGS__)

// The body of a function that starts a span's multiply number `index`. The weights' operands follow the tokens.
#define FP8_WGMMA(tokens, ...)                                                          \
  const u64 activations = image + (part * (kAtomBytes / kParts) + index % 4 * 32) / 16; \
  if constexpr (kFoldsMxfp4) {                                                          \
    WGMMA_OF_PART(tokens, "e5m2", __VA_ARGS__);                                         \
  } else {                                                                              \
    WGMMA_OF_PART(tokens, "e4m3", __VA_ARGS__);                                         \
  }

DEVICE void add_part(PartSums& part_sums, const float (&factors)[2], int part, Accumulators& sums) {
  constexpr int kCount = sizeof(PartSums) / sizeof(float);
  pin(part_sums);
  UNROLL for (int i = 0; i < kCount; ++i) {
    float& sum = sums[part * kCount + i];
    sum = fmaf(part_sums[i], factors[i / 2 % 2], sum);
    asm volatile("" : "+f"(sum));
  }
}
