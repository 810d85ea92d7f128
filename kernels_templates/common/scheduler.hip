// Turns a place in the grid into tiles. The generator defines
//   kBand        row tiles that are walked together, column by column, so that they share both operands in the cache;
//   kNeighbours  consecutive workgroups whose tiles have the same rows; it divides the tiles of a row and the grid;
//   kPatches     caches among which workgroups are dealt in turn; each gets a compact patch of tiles;
//   kPersistent  whether a workgroup takes one more tile for each turn of the grid;
//   kStreamGroups and kSharedTiles, as stream_k.hip explains them, or zeros.
// A grouped product takes its row tiles from the list that fp4jit_list has made, and its grid has room for the longest.
#pragma once
#include "common/slots.hip"
#include "common/stream_k.hip"
#include "common/tile.hip"

constexpr bool kStreamK = kStreamGroups != 0;
constexpr bool kManyTiles = kPersistent || kStreamK;
static_assert(!kManyTiles || (kSplitK == 1 && kPatches == 1 && kPersistent != kStreamK));
static_assert(kNeighbours == 1 || (kSplitK == 1 && kPatches == 1 && !kGrouped && !kSwapped));
static_assert(!kGrouped || (!kStreamK && kPatches == 1 && !kSeparate && !kSwapped));

DEVICE u32 place_among_neighbours() { return group_x() % kNeighbours; }

class Scheduler {
 public:
  // The slices of one tile are consecutive workgroups.
  METHOD explicit Scheduler(const KernelArguments& args)
      : args_(args), inputs_(inputs_of_batch(args)), place_(first_place()) {
    if constexpr (kStreamK) {
      advance_in_row();
    } else if constexpr (kGrouped) {
      find_listed_tile();
    } else {
      tile_ = tile_at(place_, group_x() % kSplitK);
    }
  }

  // Whether the workgroup has no tile at all.
  METHOD bool is_idle() const { return kGrouped && tile_.m_end == tile_.m; }

  METHOD const Tile& tile() const { return tile_; }

  // Moves on to this workgroup's next tile, if it has one.
  METHOD bool advance() {
    if constexpr (kStreamK) return advance_in_row();
    if constexpr (!kPersistent) return false;
    place_ += group_count_x();
    if (place_ >= tiles(args_)) return false;
    if constexpr (kGrouped) return find_listed_tile();
    tile_ = tile_at(place_, 0);
    return true;
  }

  // For a step that works on A alone.
  DEVICE Tile row_tile(const KernelArguments& args, u32 index) {
    return make_tile(args, inputs_of_batch(args), index, 0, 0);
  }

  // For a workgroup that takes some columns of all of a token's slots. Tokens come first, so that those which share an
  // expert find its weights in the cache. A slot without an expert has no row.
  DEVICE u32 own_token(const KernelArguments& args) { return group_x() % static_cast<u32>(args.rows); }
  DEVICE Tile tile_of_slot(const KernelArguments& args, u32 slot) {
    const int* const sorted = experts_of(args).rows_of_slots;
    slot = after_loading_routing(slot, args, sorted, args.b_batch_stride, args.b_scale_batch_stride);
    const int row = sorted ? sorted[slot] : slot;
    const int expert = uniform(expert_of_slot(args, slot));
    Tile tile = make_tile(args, inputs_of_batch(args), 0, group_x() / static_cast<u32>(args.rows), 0);
    tile.m = uniform(row);
    tile.m_end = tile.m + (expert != kNoExpert);
    take_expert(args, greater(expert, 0), tile);
    return tile;
  }

  // These number a call's row tiles and tiles, for their places in the workspace.
  DEVICE i64 row_tile_index(const KernelArguments& args, const Tile& tile) {
    return i64{tile.batch} * tiles_m(args) + static_cast<u32>(tile.m) / kTileM;
  }
  DEVICE u32 tile_index(const KernelArguments& args, const Tile& tile) {
    return (tile.batch * tiles_m(args) + tile.m / kTileM) * tiles_n(args) + tile.n / kTileN;
  }

  // Of a tile of which this workgroup has only some steps.
  DEVICE Sharers sharers_of(const KernelArguments& args, const Tile& tile) {
    const u32 step = static_cast<u32>(tile.n) / (kTileN * kNeighbours) * kSteps;
    const u32 first = StreamK::group_of(step);
    return {static_cast<u32>(row_tile_index(args, tile)) * kStreamGroups + place_among_neighbours() * StreamK::kGroups +
                first,
            StreamK::group_of(step + kSteps - 1) - first + 1, stream_group() - first};
  }

  DEVICE u8* output_of(const KernelArguments& args, const Tile& tile) {
    return args.c + tile.batch * args.c_batch_stride;
  }

  // Which of A's matrices the tile reads: one may serve every batch.
  DEVICE int a_matrix_of(const KernelArguments& args, const Tile& tile) {
    return args.a_batch_stride == 0 ? 0 : tile.batch;
  }

 private:
  // In a swapped product the caller's M is the number of weight rows, and there is one row of activations.
  DEVICE int rows_m(const KernelArguments& args) { return kSwapped ? 1 : args.rows; }
  DEVICE int rows_n(const KernelArguments& args) { return kSwapped ? args.rows : kCompiledN; }
  DEVICE u32 tiles_m(const KernelArguments& args) {
    if constexpr (kGrouped) return experts_of(args).list.length;
    return (rows_m(args) + kTileM - 1u) / kTileM;
  }
  DEVICE u32 tiles_n(const KernelArguments& args) { return (rows_n(args) + kTileN - 1u) / kTileN; }
  DEVICE u32 tiles(const KernelArguments& args) { return tiles_m(args) * tiles_n(args); }

  DEVICE Matrices inputs_of_batch(const KernelArguments& args) {
    Matrices inputs = {args.a, args.a_scale, args.b, args.b_scale};
    if constexpr (kGrouped) return inputs;
    const i64 batch = group_y();
    // Where leading arguments arrive in registers, the first batch starts its loads without waiting for the others.
    if (!kPreloadsArguments || batch != 0) {
      keep_branch();
      inputs.a += batch * args.a_batch_stride;
      inputs.a_scale += batch * args.a_scale_batch_stride;
      inputs.b += batch * args.b_batch_stride;
      inputs.b_scale += batch * args.b_scale_batch_stride;
    }
    return inputs;
  }

  // Shares differ by at most one step.
  DEVICE Range steps_of_slice(int slice) {
    if constexpr (kSplitK == 1) return {0, kSteps};
    const int begin = slice * (kSteps / kSplitK) + lesser(slice, kSteps % kSplitK);
    return {begin, begin + kSteps / kSplitK + (slice < kSteps % kSplitK)};
  }

  DEVICE Tile make_tile(const KernelArguments& args, const Matrices& inputs, u32 row, u32 column, int slice) {
    return {inputs,
            kGrouped ? 0 : static_cast<int>(group_y()),
            static_cast<int>(row * kTileM),
            static_cast<int>(column * kTileN),
            rows_m(args),
            rows_n(args),
            slice,
            steps_of_slice(slice)};
  }

  DEVICE void take_expert(const KernelArguments& args, int expert, Tile& tile) {
    tile.expert = expert;
    tile.inputs.b += expert * args.b_batch_stride;
    tile.inputs.b_scale += expert * args.b_scale_batch_stride;
  }

  METHOD u32 first_place() const {
    if constexpr (kStreamK) return StreamK::first_step(stream_group());
    const u32 turn = group_x() / kSplitK;
    if constexpr (kPatches == 1) return turn;
    const u32 patch = turn % kPatches;
    return patch * (tiles(args_) / kPatches) + lesser(patch, tiles(args_) % kPatches) + turn / kPatches;
  }

  // Within the neighbours' common one.
  DEVICE u32 own_column(u32 column) { return column * kNeighbours + place_among_neighbours(); }

  // The tile at a place in the order of execution.
  METHOD Tile tile_at(u32 place, int slice) const {
    if constexpr (kSwapped) return make_tile(args_, inputs_, 0, place, slice);
    const u32 band = place / (kBand * tiles_n(args_)) * kBand;
    const u32 within = place % (kBand * tiles_n(args_)) / kNeighbours;
    const u32 height = tiles_m(args_) - band;
    const bool full = kBand == 1 || height >= kBand;
    const u32 column = full ? within / kBand : within / height;
    return make_tile(args_, inputs_, band + within - column * (full ? kBand : height), own_column(column), slice);
  }

  METHOD ListedTile listed(const TileList& list, u32 index) const {
    if (!kRouted || list.tiles) return list.tiles[index];
    const int expert = expert_of_slot(args_, index);
    return {static_cast<int>(index), static_cast<u16>(greater(expert, 0)), expert != kNoExpert};
  }

  // Takes the first of this workgroup's places that has rows, from place_ on. Columns come first, so that an expert's
  // rows and weights are each read by workgroups that run together.
  METHOD bool find_listed_tile() {
    if constexpr (kGrouped) {
      const ExpertArguments& experts = experts_of(args_);
      place_ = after_loading_routing(place_, args_, experts.list.tiles, experts.inputs_of_rows, args_.b_batch_stride,
                                     args_.b_scale_batch_stride);
      for (;; place_ += group_count_x()) {
        const ListedTile rows = listed(experts.list, place_ / tiles_n(args_));
        tile_ = make_tile(args_, inputs_, 0, place_ % tiles_n(args_), group_x() % kSplitK);
        tile_.m = uniform(rows.first_row);
        tile_.m_end = tile_.m + uniform(rows.rows);
        tile_.expert = uniform(rows.expert);
        if (!kPersistent || !is_idle() || experts.list.tiles || place_ + group_count_x() >= tiles(args_)) break;
      }
      take_expert(args_, tile_.expert, tile_);
      tile_.inputs_of_rows = experts.inputs_of_rows;
      tile_.lone_input = input_of_slot(args_, tile_.m);
    }
    return !is_idle();
  }

  // Under stream-K, place_ is the first step that is left of this workgroup's run.
  DEVICE u32 stream_group() { return group_x() / kNeighbours % StreamK::kGroups; }

  METHOD bool advance_in_row() {
    const u32 row = group_x() / (StreamK::kGroups * kNeighbours);
    const u32 end = StreamK::first_step(stream_group() + 1);
    if (place_ < end) {
      const u32 column = place_ / kSteps;
      tile_ = make_tile(args_, inputs_, row, own_column(column), 0);
      tile_.steps = {static_cast<int>(place_ % kSteps), lesser(end - column * kSteps, kSteps)};
      place_ = (column + 1) * kSteps;
      return true;
    }
    const u32 column = kSharedTiles + whole_tiles_taken_++ * StreamK::kGroups + stream_group();
    if (kSharedTiles == StreamK::kTiles || column >= StreamK::kTiles) return false;
    tile_ = make_tile(args_, inputs_, row, own_column(column), 0);
    return true;
  }

  const KernelArguments& args_;
  Matrices inputs_;
  u32 place_;
  u32 whole_tiles_taken_ = 0;
  Tile tile_;
};
