// The product as a kernel sees it. Ahead of this file the generator defines
//   of the problem:  kWeightFormat, kAFormat, kAEncoding, kRule, kAType, kOutType, kWeightLayout, kWeightScaleLayout,
//                    kAScaleLayout, kSwapped, kCompiledN, kK, and kSteps, the number of steps of kStepK along K;
//                    kGrouping, kExperts, kTopK, kActivation, kGateLayout, kGateRun, kRequantises and kQuantisesToFp8;
//   of converted A:  kFollowsConversion, if a dense product has such a step; kPassedType, in which a layer's first
//   product
//                    leaves what it requantises; kFoldsMxfp4, kHasRowFactors, kTakenRowBytes and kTakenScaleBytes;
//   of the config:   kTileM, kTileN, kTileK, kWavesM, kWavesN, kWavesK, kStages, kSplitK and kSeparate.
// kAFormat counts only where A is FP4 or becomes it.
#pragma once
#include "common/arguments.hip"
#include "common/prelude.hip"

static_assert(kSteps == ceil_div(kK, kStepK));
static_assert(is_one_of(kAEncoding, AEncoding::wide, AEncoding::quantised, AEncoding::packed));
static_assert(kAEncoding == AEncoding::packed ? is_one_of(kAType, DType::fp4, DType::fp8)
                                              : is_one_of(kAType, DType::bf16, DType::fp16));

// For the FP4 quantisers, which must compile beside a rule for FP8 too.
constexpr Rule kFp4Rule = is_one_of(kRule, Rule::token, Rule::static_scale) ? Rule::even : kRule;

constexpr int kWeightScaleColumns = kK / block_size(kWeightFormat);
constexpr int kAScaleColumns = kK / block_size(kAFormat);

constexpr bool kGrouped = kGrouping != Grouping::none;
constexpr bool kRouted = is_one_of(kGrouping, Grouping::moe_up, Grouping::moe_down);
constexpr bool kGathers = kGrouping == Grouping::moe_up;
static_assert(kRouted || is_one_of(kGrouping, Grouping::none, Grouping::offsets, Grouping::masked));

// In a tile, kGateRun gate columns and as many up columns alternate.
constexpr bool kActivates = kActivation != Activation::none;
constexpr bool kGated = kActivates && kActivation != Activation::relu2;
constexpr bool kJoinsHalves = kGated && kGateLayout == GateLayout::halves;
static_assert(!kGated || (kTileN % (2 * kGateRun) == 0 && kCompiledN % (2 * kGateRun) == 0));
static_assert(!kGated || kJoinsHalves || kGateRun == (kGateLayout == GateLayout::interleaved ? 1 : 16));

#ifdef GROUPED_PRODUCT
DEVICE const ExpertArguments& experts_of(const KernelArguments& args) { return args.experts; }
#else
__device__ const ExpertArguments& experts_of(const KernelArguments& args);  // for code that is discarded
#endif

DEVICE u8* region(const KernelArguments& args, Region which) { return args.regions[static_cast<int>(which)]; }

// What the quantiser of A divides by.
DEVICE float a_global_scale(const KernelArguments& args) {
  if constexpr (kAFormat != Format::nvfp4 || kAEncoding != AEncoding::quantised) return 1.0f;
  return args.a_global_scale_device ? *args.a_global_scale_device : args.a_global_scale;
}
