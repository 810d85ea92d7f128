// A slab is a wave's fragments of one operand for one step, in registers and as they were loaded.
#pragma once
#include "cdna/sides.hip"

template <typename Side>
class Slab {
 public:
  // `source` gives piece(fragment, index) and scale<Type>(fragment, column within the chunk).
  template <typename Source>
  METHOD void load(const Source& source, int fragment) {
    UNROLL for (int i = 0; i < Side::kPiecesPerChunk; ++i) pieces_[fragment][i] = source.piece(fragment, i);
    if constexpr (Side::kHasScales) load_scales(source, fragment);
  }

  template <typename Source>
  METHOD void load(const Source& source) {
    UNROLL for (int fragment = 0; fragment < Side::kFragments; ++fragment) load(source, fragment);
  }

  // The byte that holds a fragment's MXFP4 scale in chunk<..., true>(), for the MFMA to select.
  CONSTEXPR int scale_byte(int fragment) { return Side::kPairsRows ? fragment % 2 : 0; }

  // This lane's chunk, which starts at `k`. What lies beyond K becomes zero under a finite scale.
  template <bool kMayOverrun, bool kScaleInPlace = false>
  METHOD auto chunk(int fragment, int k) const {
    const auto inside = [&](int value)
                            INLINED { return !kMayOverrun || k + value / Side::kBlockK * Side::kBlockK < kK; };
    if constexpr (Side::kPacked) {
      PackedChunk packed = {pieces_[fragment][0], 0};
      UNROLL for (int i = 0; i < 4; ++i) packed.codes[i] = inside(8 * i) ? packed.codes[i] : 0;
      UNROLL for (int i = 0; i < Side::kScalesPerChunk; ++i) packed.scales |= scale<kScaleInPlace>(fragment, i)
                                                                              << (8 * i);
      // Loaded scales differ from lane to lane. This one may turn out to be a constant.
      if (Side::kFormat == Format::mxfp4 && kMayOverrun)
        packed.scales = in_vector_register(inside(0) ? packed.scales : kScaleInPlace ? 0x7F7F : 0x7F);
      if (Side::kFormat == Format::nvfp4 && kMayOverrun) packed.scales &= inside(16) ? 0xFFFF : inside(0) ? 0xFF : 0;
      return packed;
    } else if constexpr (Side::kFp8) {
      Fp8Chunk fp8;
      UNROLL for (int i = 0; i < 2; ++i) {
        fp8.piece[i] = !kMayOverrun || k - 16 * lane_group() + 64 * i < kK ? pieces_[fragment][i] : Piece{};
      }
      fp8.scale = in_vector_register(Side::kHasScales && inside(0) ? scale<false>(fragment, 0) : 0x7F);
      return fp8;
    } else {
      WideChunk wide;
      UNROLL for (int i = 0; i < 4; ++i) wide.piece[i] = inside(8 * i) ? pieces_[fragment][i] : Piece{};
      return wide;
    }
  }

 private:
  template <typename Source>
  METHOD void load_scales(const Source& source, int fragment) {
    if (scale_byte(fragment) != 0) return;
    UNROLL for (int i = 0; i < (Side::kPairsColumns ? 1 : Side::kScalesPerChunk); ++i) {
      if constexpr (Side::kPairsRows || Side::kPairsColumns) {
        scales_[fragment][i] = source.template scale<u16>(fragment, i);
      } else {
        scales_[fragment][i] = source.template scale<u8>(fragment, i);
      }
    }
  }

  template <bool kInPlace>
  METHOD u32 scale(int fragment, int column) const {
    if constexpr (Side::kPairsColumns) return scales_[fragment][0] >> (8 * column) & 0xFF;
    const u32 loaded = scales_[fragment - scale_byte(fragment)][column];
    return kInPlace ? loaded : loaded >> (8 * scale_byte(fragment)) & 0xFF;
  }

  Piece pieces_[Side::kFragments][Side::kPiecesPerChunk];
  u32 scales_[Side::kFragments][Side::kScalesPerChunk];
};
