// What one round of an operand looks like in LDS. A copy fills consecutive cells in lane order, so an image is
// defined by which row and column each cell fetches, and by where a reader finds a row and column.
#pragma once
#include "cdna/slab.hip"

struct Place {
  int row;
  int column;
};

// Cells are pieces and columns are bytes. The aiter layout is kept: it is already in the order that lanes read.
// Plain rows stay whole, so that a copy fetches whole cache lines.
template <typename Side>
struct ValueImage {
  static constexpr int kCellBytes = 16;
  static constexpr int kCopiedBytes = 16;
  static constexpr u32 kRowCells = Side::bytes_of(kTileK) / kCellBytes;
  static constexpr int kCells = Side::kRows * kRowCells;
  static constexpr int kLastColumn = Side::bytes_of(kK) - kCopiedBytes;
  static constexpr bool kStrided = Side::kValueLayout == Layout::plain;
  static constexpr int kBytesBeforeFirstRow = 0;

  CONSTEXPR u32 global_offset(u32 byte) { return Side::value_offset(byte); }
  DEVICE int first_column(int round_k) { return Side::bytes_of(round_k); }
  DEVICE const u8* origin(const Row& row) { return row.values; }

  // The LDS serves rows 0-3 and 12-15 of one chunk together with rows 4-11 of the next. This puts those 16 pieces in
  // different banks, whether a chunk is one piece or four.
  DEVICE u32 swizzle(u32 row) { return (row % 16 ^ (row & 4) << 1) * lesser(kRowCells, 16) / 16; }

  DEVICE Place place_of(u32 cell) {
    const bool aiter = Side::kValueLayout == Layout::aiter;
    const u32 row = aiter ? cell / (16 * kRowCells) * 16 + cell % 16 : cell / kRowCells;
    const u32 piece = aiter ? cell / 16 % kRowCells : cell % kRowCells ^ swizzle(row);
    return {static_cast<int>(row), static_cast<int>(piece * kCellBytes)};
  }

  // For a row of the first fragment.
  DEVICE u32 offset_of(u32 row, u32 piece) {
    if constexpr (Side::kValueLayout == Layout::aiter) return (piece * 16 + row) * kCellBytes;
    return (row * kRowCells + (piece ^ swizzle(row))) * kCellBytes;
  }
};

// Cells are words. The aiter layout is kept, in its units of 32 rows by 8 columns; the others become plain rows.
// Where plain rows are not aligned to words, a cell holds just the one or two scales of a chunk.
template <typename Side>
struct ScaleImage {
  static constexpr bool kAiter = Side::kScaleLayout == Layout::aiter;
  static constexpr int kCellBytes = 4;
  static constexpr int kCopiedBytes =
      Side::kScaleLayout == Layout::plain && Side::kScaleColumns % 4 != 0 ? Side::kScalesPerChunk : 4;
  static constexpr u32 kUnitColumns = kAiter ? 8 : kCopiedBytes;
  static constexpr u32 kColumns = round_up(kTileK / Side::kBlockK, kUnitColumns);
  static constexpr u32 kRowCells = kColumns / kCopiedBytes;
  static constexpr int kCells = Side::kHasScales && !Side::kHeldScales ? Side::kRows * kRowCells : 0;
  static constexpr int kLastColumn = round_up(Side::kScaleColumns, kUnitColumns) - (kAiter ? 5 : kCopiedBytes);
  static constexpr bool kStrided = false;
  // A blocked tile interleaves its rows, so a later row may lie before the first.
  static constexpr int kBytesBeforeFirstRow = Side::kScaleLayout == Layout::blocked ? 128 * 4 : 0;

  CONSTEXPR u32 global_offset(u32 column) { return Side::scale_offset(column); }
  DEVICE int first_column(int round_k) { return static_cast<u32>(round_k) / (Side::kBlockK * kColumns) * kColumns; }
  // A row beyond the matrix has become the last one, which may be the second of its pair.
  DEVICE const u8* origin(const Row& row) { return kAiter ? __builtin_align_down(row.scales, 2) : row.scales; }

  DEVICE Place place_of(u32 cell) {
    const u32 unit = cell / 64;
    const u32 row = kAiter ? unit / (kColumns / kUnitColumns) * 32 + cell % 16 : cell / kRowCells;
    const u32 column = kAiter ? unit % (kColumns / kUnitColumns) * 8 + cell / 16 % 4 : cell % kRowCells * kCopiedBytes;
    return {static_cast<int>(row), static_cast<int>(column)};
  }

  // Offsets of rows and of columns add up, as long as their bits do not overlap.
  DEVICE u32 offset_of(u32 row, u32 column) {
    if constexpr (kAiter)
      return scale_row_offset<Layout::aiter>(row, kColumns) + scale_column_offset<Layout::aiter>(column);
    return (row * kRowCells + column / kCopiedBytes) * kCellBytes + column % kCopiedBytes;
  }
};

// Fills an image. Every wave issues the same number of copies, so that waits can count them: the image is padded.
template <typename Side, template <typename> class ImageOf>
class Copier {
 public:
  using Image = ImageOf<Side>;
  static constexpr int kCopies = ceil_div(Image::kCells, kThreads);
  static constexpr int kBytes = kCopies * kThreads * Image::kCellBytes;

  METHOD Copier(const KernelArguments& args, const Tile& tile)
      : base_(Image::origin(Side::kGathered ? Row{tile.inputs.a, tile.inputs.a_scale} : Side::row(args, tile, 0)) -
              Image::kBytesBeforeFirstRow) {
    UNROLL for (int copy = 0; copy < kCopies; ++copy) {
      const Place place = own_place(copy);
      const int row = Image::kCells % kThreads == 0 ? place.row : lesser(place.row, Side::kRows - 1);
      sources_[copy] = Image::origin(Side::row(args, tile, row)) + Image::global_offset(place.column);
      offsets_[copy] = sources_[copy] - base_;
    }
  }

  template <bool kMayOverrun>
  METHOD void issue(int copy, int round_k, u32 image) const {
    const i64 distance = advance<kMayOverrun, Image::global_offset>(own_place(copy).column,
                                                                    Image::first_column(round_k), Image::kLastColumn);
    const u32 destination = image + (copy * kThreads + wave_ * kWaveSize) * Image::kCellBytes;
    if constexpr (Image::kStrided) {
      copy_to_lds(sources_[copy] + distance, destination);
    } else if constexpr (kMayOverrun) {
      copy_to_lds<Image::kCopiedBytes>(base_, offsets_[copy] + distance, destination);
    } else {
      copy_to_lds<Image::kCopiedBytes>(base_ + distance, offsets_[copy], destination);
    }
  }

 private:
  DEVICE Place own_place(int copy) { return Image::place_of(copy * kThreads + thread_id()); }

  // A caller's row stride needs 64 bits. In the other layouts a tile spans less than 2^32 bytes from its first row,
  // or if it is gathered from the matrix's.
  const u8* sources_[greater(kCopies, 1)];
  const u8* base_;
  u32 offsets_[greater(kCopies, 1)];
  u32 wave_ = wave_id();
};

// One operand's part of a stage: its values, then its scales.
template <typename Side>
class Staged {
  using Values = Copier<Side, ValueImage>;
  using Scales = Copier<Side, ScaleImage>;

 public:
  static constexpr int kCopies = Values::kCopies + Scales::kCopies;
  static constexpr int kBytes = Values::kBytes + Scales::kBytes;

  METHOD Staged(const KernelArguments& args, const Tile& tile) : values_(args, tile), scales_(args, tile) {}

  template <int kCopy, bool kMayOverrun>
  METHOD void issue(int round_k, u32 part) const {
    if constexpr (kCopy < Values::kCopies) {
      values_.template issue<kMayOverrun>(kCopy, round_k, part);
    } else {
      scales_.template issue<kMayOverrun>(kCopy - Values::kCopies, round_k, part + Values::kBytes);
    }
  }

  // The step at `k` within the round at `round_k`, as a source for Slab::load.
  struct Step {
    const u8* part;
    u32 first_row;
    u32 round_k;
    u32 k;
    const u8* held_scales = nullptr;

    METHOD Piece piece(int fragment, int index) const {
      using Image = ValueImage<Side>;
      const u32 own = Image::offset_of(lane_row(), k / kChunkK * Side::kPiecesPerChunk +
                                                       lane_group() * Side::kGroupStride + index * Side::kPieceStride);
      constexpr int kRowBytes = Image::kRowCells * Image::kCellBytes;
      return *reinterpret_cast<const Piece*>(part + first_row * kRowBytes + own + fragment * kFragmentRows * kRowBytes);
    }

    template <typename Scale>
    METHOD Scale scale(int fragment, int column) const {
      if constexpr (Side::kHeldScales) {
        return held_scales[(first_row + fragment * kFragmentRows + lane_row()) * kHeldRowBytes +
                           (round_k + k) / kChunkK + lane_group()];
      }
      using Image = ScaleImage<Side>;
      // A round may be half of an aiter unit.
      const u32 step_column = (k + (Image::kColumns * Side::kBlockK > kTileK ? round_k & kTileK : 0)) / Side::kBlockK;
      const u32 own = Image::offset_of(lane_row(), lane_group() * Side::kScalesPerChunk + column);
      const u32 rows = Side::kFragments % 2 == 0
                           ? Image::offset_of(first_row, 0) + Image::offset_of(fragment * kFragmentRows, 0)
                           : Image::offset_of(first_row + fragment * kFragmentRows, 0);
      return *reinterpret_cast<const Scale*>(part + Values::kBytes + own + rows + Image::offset_of(0, step_column));
    }
  };

 private:
  Values values_;
  Scales scales_;
};
