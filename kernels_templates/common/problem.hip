// The product as a kernel sees it, and which tile a workgroup computes.
// The generator defines, ahead of this file: kFormat, kActivation, kRule, kAType, kOutType, kWeightLayout,
// kWeightScaleLayout, kAScaleLayout, kSwapped, kCompiledN, kK, kTileM, kTileN, kTileK, kWavesM, kWavesN, kWavesK,
// kStages, kSplitK and kSeparate.
#pragma once
#include "common/arguments.hip"
#include "common/prelude.hip"

constexpr int kScaleColumns = kK / block_size(kFormat);

// In a swapped product the caller's M is the number of weight rows, and there is one row of activations.
DEVICE int rows_m(const KernelArguments& args) { return kSwapped ? 1 : args.rows; }
DEVICE int rows_n(const KernelArguments& args) { return kSwapped ? args.rows : kCompiledN; }

DEVICE u32 tiles_m(const KernelArguments& args) { return (rows_m(args) + kTileM - 1u) / kTileM; }
DEVICE u32 tiles_n(const KernelArguments& args) { return (rows_n(args) + kTileN - 1u) / kTileN; }

struct Tile {
  int m;  // first row of activations
  int n;  // first row of weights
  int batch;
  int slice;  // which part of K
};

// The tile at a place in the order of execution. Bands of kBand row tiles are walked column by column, so that
// workgroups that run together share both operands in the cache.
template <int kBand = 1>
DEVICE Tile tile_at(const KernelArguments& args, u32 place, int slice) {
  if constexpr (kSwapped) return {0, static_cast<int>(place * kTileN), static_cast<int>(group_y()), slice};
  const u32 band = place / (kBand * tiles_n(args)) * kBand;
  const u32 within = place % (kBand * tiles_n(args));
  const u32 height = tiles_m(args) - band;
  const bool full = kBand == 1 || height >= kBand;
  const u32 column = full ? within / kBand : within / height;
  const u32 row = band + within - column * (full ? kBand : height);
  return {static_cast<int>(row * kTileM), static_cast<int>(column * kTileN), static_cast<int>(group_y()), slice};
}

// The slices of one tile are consecutive workgroups.
template <int kBand = 1>
DEVICE Tile own_tile(const KernelArguments& args) {
  return tile_at<kBand>(args, group_x() / kSplitK, group_x() % kSplitK);
}

struct Range {
  int begin;
  int end;
};

// A slice's share of kSteps steps along K. Shares differ by at most one step.
template <int kSteps>
DEVICE Range slice_steps(int slice) {
  if constexpr (kSplitK == 1) return {0, kSteps};
  const int begin = slice * (kSteps / kSplitK) + lesser(slice, kSteps % kSplitK);
  return {begin, begin + kSteps / kSplitK + (slice < kSteps % kSplitK)};
}
