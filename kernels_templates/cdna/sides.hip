// The two operands behind one interface: what their bytes are, and where a tile's rows lie.
#pragma once
#include "cdna/partition.hip"
#include "common/operands.hip"
#include "common/quantise_fp8.hip"

static_assert(is_one_of(kWeightLayout, Layout::plain, Layout::aiter));

template <Format kFormatOf, DType kValueType, Layout kValueLayoutOf, Layout kScaleLayoutOf, int kTileRows,
          int kWaveFragments>
struct Side {
  static_assert(is_one_of(kScaleLayoutOf, Layout::plain, Layout::aiter, Layout::blocked));

  static constexpr bool kPacked = kValueType == DType::fp4;
  static constexpr bool kFp8 = kValueType == DType::fp8;
  static constexpr bool kHasScales = kPacked || (kFp8 && is_mxfp8(kRule));
  static constexpr Format kFormat = kFormatOf;
  static constexpr int kBlockK = block_size(kFormat);
  static constexpr int kScalesPerChunk = kChunkK / kBlockK;
  static constexpr int kScaleColumns = kK / kBlockK;
  static constexpr Layout kValueLayout = kValueLayoutOf;
  static constexpr Layout kScaleLayout = kScaleLayoutOf;
  static constexpr int kRows = kTileRows;
  static constexpr int kFragments = kWaveFragments;
  static constexpr bool kWholeFragments = false;
  static constexpr bool kGathered = false;
  static constexpr bool kHeldScales = false;
  static constexpr int kPiecesPerChunk = kPacked ? 1 : kFp8 ? 2 : 4;
  // In pieces of a row: from one group of lanes to the next, and between the pieces of a lane.
  static constexpr int kGroupStride = kFp8 ? 1 : kPiecesPerChunk;
  static constexpr int kPieceStride = kFp8 ? 4 : 1;

  // One 16-bit load fetches two scales where the layout pairs them: the same block of two fragments, or a chunk's two.
  static constexpr bool kPairsRows = kScaleLayout == Layout::aiter && kFragments % 2 == 0;
  static constexpr bool kPairsColumns =
      kScalesPerChunk == 2 &&
      (kScaleLayout == Layout::blocked || (kScaleLayout == Layout::plain && kScaleColumns % 2 == 0));

  CONSTEXPR int bytes_of(int values) { return kPacked ? static_cast<u32>(values) / 2 : kFp8 ? values : values * 2; }
  CONSTEXPR u32 value_offset(u32 byte) { return code_byte_offset<kValueLayout>(byte); }
  CONSTEXPR u32 scale_offset(u32 column) { return scale_column_offset<kScaleLayout>(column); }
};

struct Weights : Side<kWeightFormat, DType::fp4, kWeightLayout, kWeightScaleLayout, kTileN, kFragmentsN> {
  DEVICE int first_row(const Wave& wave) { return wave.n * (kFragments * kFragmentRows); }
  DEVICE Row row(const KernelArguments& args, const Tile& tile, int index) { return weight_row(args, tile, index); }

  // Two fragments that share their loads of aiter scales are neighbours in the matrix, and the first starts a tile.
  static_assert(!kPairsRows || (!kScalesMayStraddle && (!kJoinsHalves || kGateRun == 2 * kFragmentRows)));

  // Where no fragment is cut by the end of the matrix, a row's address is its fragment's plus its lane's offset.
  static constexpr bool kWholeFragments = !kSwapped && kCompiledN % kFragmentRows == 0;
  DEVICE Row fragment(const KernelArguments& args, const Tile& tile, int first, int index) {
    constexpr bool kEvenlySpaced = kCompiledN % kTileN == 0 && !kJoinsHalves && !kScalesMayStraddle;
    const auto row_at = [&](int n) INLINED {
      __builtin_assume(n >= 0 && n < kCompiledN);
      return weights_at(args, tile, Tile::row_at_column(n & -kFragmentRows));
    };
    if constexpr (!kEvenlySpaced)
      return row_at(lesser(tile.n + first + index * kFragmentRows, kCompiledN - kFragmentRows));
    // Constant distances from the first fragments cost the fewest instructions ahead of the first load.
    constexpr int kPeriod = ceil_div(ScaleTiling<kScaleLayout>::Rows::kCount, kFragmentRows);
    const i64 stride = weight_row_stride(args);
    const int repeated = index / kPeriod * kPeriod * kFragmentRows;
    return {row_at(tile.n + first).values + index * kFragmentRows * stride,
            row_at(tile.n + first + index % kPeriod * kFragmentRows).scales +
                scale_row_offset<kScaleLayout>(repeated, kScaleColumns)};
  }
};

struct GivenActivations : Side<kAFormat, kAType, Layout::plain, kAScaleLayout, kTileM, kFragmentsM> {
  static constexpr bool kGathered = kGathers;
  static constexpr bool kHeldScales = kHeldRowBytes != 0;

  DEVICE int first_row(const Wave& wave) { return wave.m * (kFragments * kFragmentRows); }
  DEVICE Row row(const KernelArguments& args, const Tile& tile, int index) {
    return activation_row(args, tile, kTileM < kFragmentRows ? lesser(index, kTileM - 1) : index);
  }
};

// What fp4jit_prepare leaves in the workspace: for each row tile its codes, then its scales, in the aiter layouts.
// The generator defines kPreparedTileBytes.
struct PreparedActivations : Side<kAFormat, DType::fp4, Layout::aiter, Layout::aiter, kTileM, kFragmentsM> {
  static constexpr i64 kRowBytes = round_up(kK, kChunkK) / 2;
  static_assert(kPreparedTileBytes == kTileM * kRowBytes + i64{round_up(kTileM, 32)} * round_up(kScaleColumns, 8));

  DEVICE int first_row(const Wave& wave) { return GivenActivations::first_row(wave); }
  DEVICE Row row(const KernelArguments& args, const Tile& tile, int index) {
    const u8* const codes = region(args, Region::prepared) + Scheduler::row_tile_index(args, tile) * kPreparedTileBytes;
    const u32 real = lesser(index, tile.m_end - 1 - tile.m);
    return {codes + code_row_offset<Layout::aiter>(real, kRowBytes),
            codes + kTileM * kRowBytes + scale_row_offset<Layout::aiter>(real, kScaleColumns)};
  }
};

template <bool kCondition, typename IfTrue, typename IfFalse>
struct Choice : IfTrue {};
template <typename IfTrue, typename IfFalse>
struct Choice<false, IfTrue, IfFalse> : IfFalse {};

// The generator defines kShares. Activations that are shared through LDS reach the MFMAs as prepared ones do.
using Activations = Choice<kSeparate || kShares, PreparedActivations, GivenActivations>;

// How far a lane's address moves when its column `own` advances by the wave's `first`. Within K that is the same for
// all lanes. In a ragged round a lane stops at the column `last`, so that nothing beyond a row is read.
template <bool kMayOverrun, u32 (*kOffset)(u32)>
DEVICE i64 advance(int own, int first, int last) {
  if constexpr (kMayOverrun) return static_cast<int>(kOffset(lesser(own + first, last)) - kOffset(own));
  return kOffset(first);
}
