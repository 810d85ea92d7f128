// How both NVIDIA families cut a tile. K is walked in steps of 128. Weights are the 16-row register operand of the
// tensor cores, and tokens (rows of A) their narrow side. Lane 4g + t of a warp holds rows 2g and 2g + 1 of each group
// of 16 weight rows, and a quarter of their values.
//
// The generator defines, as src/codegen/nvidia/geometry.hpp explains them: kRowGroups, kTokenGroups, kPlanes,
// kHeldSteps, kImageBytes, kGroupBytes, the places in shared memory kRingsOffset, kSumsOffset and kControlOffset,
// kWidenedBytes, kBoxRows, kNaturalOrder, kCopiesRows, CLUSTER_SIZE and USES_TMA. It also chooses the Reduction, of
// exchange.hip or reduce.hip, and the WeightStream, of standard_stream.hip or sm90_stream.hip.
#pragma once
#include "common/operands.hip"
#include "common/scheduler.hip"
#include "nvidia/ptx.hip"

constexpr int kMostTurns = ceil_div(ceil_div(kSteps, kSplitK), kWavesK);  // steps of one warp, for one tile
constexpr bool kRefills = kMostTurns > kStages;  // whether a warp's ring of weights ever goes round
constexpr int kMathWarps = kWavesN * kWavesK;
constexpr int kMathThreads = 32 * kMathWarps;
constexpr int kWarpRows = 16 * kRowGroups;
constexpr bool kWidensAhead = kWidenedBytes != 0;
constexpr bool kTma = USES_TMA;  // the tensor memory accelerator brings A as it is

static_assert(kAType == DType::fp8 || kNaturalOrder || !(kTma || kCopiesRows));
static_assert(kStepK == 128 && kHeldSteps * kStepK == kTileK);
static_assert(kWavesM == 1 && kWavesN * kWarpRows == kTileN && 8 * kTokenGroups == round_up(kTileM, 8));

// Of one row group: for each token group, rows 2g and 2g + 1 by tokens 2t and 2t + 1.
using Accumulators = float[4 * kTokenGroups];

// Shared memory holds the images of A, each warp's ring of weights and its rows' factors, the sums if they have a place
// of their own, and then these small things.
constexpr int kVerdictOffset = kControlOffset;
constexpr int kSumsBarrierOffset = kControlOffset + 8;
constexpr int kRingBarriersOffset = kControlOffset + 16;

constexpr int kWeightRingBytes = kStages * kRowGroups * kGroupBytes;
static_assert(kHeldSteps * kImageBytes <= kRingsOffset);
static_assert(kRingsOffset + (kWidensAhead ? kHeldSteps * kWidenedBytes : kMathWarps * kWeightRingBytes) <=
              (kSumsOffset ? kSumsOffset : kControlOffset));

DEVICE u8* weight_ring(u8* shared, u32 warp) { return shared + kRingsOffset + warp * kWeightRingBytes; }

// Clusters came with sm_90. The slices of one tile form one, or else neighbours.
#if CLUSTER_SIZE > 1
#define CLUSTER_ATTRIBUTE __cluster_dims__(CLUSTER_SIZE)
#else
#define CLUSTER_ATTRIBUTE
#endif
