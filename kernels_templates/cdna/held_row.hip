// One row of A in LDS, where a team of kThreads threads has converted it as the step before a product would.
// The generator defines kGivenType, which the row has in memory, and kQuantisesGiven.
#pragma once
#include "cdna/product.hip"

static_assert(kK % kChunkK == 0 && kFragmentsM == 1);

constexpr int kStepChunks = kStepK / kChunkK;

// A source for Slab::load, in which all rows of a fragment are this one.
struct RowStep {
  Piece pieces[kStepChunks * Activations::kPiecesPerChunk];
  u8 scales[kStepChunks];

  METHOD Piece piece(int, int index) const {
    return pieces[lane_group() * Activations::kGroupStride + index * Activations::kPieceStride];
  }
  template <typename Scale>
  METHOD Scale scale(int, int) const {
    return scales[lane_group()];
  }
};

struct HeldRow {
  RowStep steps[kRounds * kTileK / kStepK];
  u32 largest_of_waves[kWaves];
};

// A template, so that the other types need not compile.
template <DType kGiven = kGivenType>
class RowConverter {
 public:
  METHOD explicit RowConverter(u32 thread) : thread_(thread) {}

  METHOD void request(const KernelArguments& args, const Tile& tile) {
    const ExpertArguments& experts = experts_of(args);
    const u32 input = tile.input_row(0);
    is_weighed_ = kGathers && experts.weighs_input;
    const i64 row = is_weighed_ ? input / kTopK : input;
    UNROLL for (int i = 0; i < kOwnChunks; ++i) {
      const u32 chunk = lesser(own_chunk(i), kChunks - 1);
      const u8* const first = tile.inputs.a + row * args.a_row_stride + chunk * kGivenPieces * sizeof(Piece);
      UNROLL for (int p = 0; p < kGivenPieces; ++p) given_[i].piece[p] = load_global<Piece>(first + p * sizeof(Piece));
      if constexpr (!kQuantisesGiven && Activations::kHasScales)
        scales_[i] = load_global<u8>(tile.inputs.a_scale + row * kChunks + chunk);
    }
    if (is_weighed_) weight_bits_ = bits_at(experts.slot_weights, experts.slot_weight_dtype, input);
    pin_schedule();
  }

  // The whole workgroup calls this, with teams that have requested no row. Returns the row's factor.
  METHOD float publish(const KernelArguments& args, HeldRow& held) {
    if (is_weighed_) weigh(value_of_bits(weight_bits_, experts_of(args).slot_weight_dtype));
    float scale = 1.0f;
    if constexpr (kHasRowFactors) {
      scale = token_scale(largest_in_row(held));
    } else if constexpr (kQuantisesGiven && (kWeightFormat == Format::nvfp4 || kRule == Rule::static_scale)) {
      scale = args.a_global_scale_device ? *args.a_global_scale_device : args.a_global_scale;
    }
    UNROLL for (int i = 0; i < kOwnChunks; ++i) {
      if constexpr (kQuantisesGiven) quantise_in_place(given_[i], scales_[i], scale);
      const u32 chunk = own_chunk(i);
      if (chunk >= kChunks) continue;
      RowStep& step = held.steps[chunk / kStepChunks];
      UNROLL for (int p = 0; p < kHeldPieces; ++p) step.pieces[chunk % kStepChunks * kHeldPieces + p] =
          given_[i].piece[p];
      if constexpr (Activations::kHasScales) step.scales[chunk % kStepChunks] = scales_[i];
    }
    barrier();
    return kHasRowFactors ? scale : 1.0f;
  }

 private:
  static constexpr int kChunks = kK / kChunkK;
  static constexpr int kOwnChunks = ceil_div(kChunks, kThreads);
  static constexpr int kHeldPieces = Activations::kPiecesPerChunk;
  static constexpr int kGivenPieces = is_16_bit(kGiven) ? 4 : kHeldPieces;

  METHOD u32 own_chunk(int index) const { return index * kThreads + thread_; }

  // The products are rounded to the values' type.
  METHOD void weigh(float weight) {
    if constexpr (kGathers) {
      UNROLL for (int i = 0; i < 16 * kOwnChunks; ++i) {
        const u32 pair = given_[i / 16].pair(i % 16);
        given_[i / 16].set_pair(
            i % 16, round_pair<kGiven>(weight * pair_value<kGiven>(pair, 0), weight * pair_value<kGiven>(pair, 1)));
      }
    }
  }

  // A thread beyond the row has its last chunk again.
  METHOD u32 largest_in_row(HeldRow& held) const {
    u32 largest = 0;
    UNROLL for (int i = 0; i < kOwnChunks; ++i) largest = greater(largest, largest_magnitude_bits<kGiven>(given_[i]));
    UNROLL for (int lanes = 1; lanes < kWaveSize; lanes *= 2) largest =
        greater(largest, from_other_lane(largest, lanes));
    if constexpr (kWaves > 1) {
      if (lane_id() == 0) held.largest_of_waves[thread_ / kWaveSize] = largest;
      barrier();
      UNROLL for (int wave = 0; wave < kWaves; ++wave) largest = greater(largest, held.largest_of_waves[wave]);
    }
    return largest;
  }

  DEVICE void quantise_in_place(WideChunk& chunk, u32& scale_byte, float row_scale) {
    if constexpr (Activations::kFp8) {
      float values[kChunkK];
      UNROLL for (int i = 0; i < kChunkK; ++i) values[i] = pair_value<kGiven>(chunk.pair(i / 2), i % 2);
      const auto block = quantise_fp8_block<kRule>(values, largest_magnitude_bits<kGiven>(chunk), 1.0f / row_scale);
      UNROLL for (int i = 0; i < kChunkK / 4; ++i) chunk.set_pair(i, block.codes[i]);
      scale_byte = block.scale;
    } else if constexpr (Activations::kPacked) {
      const PackedChunk packed = quantise_mx<kGiven, kFp4Rule>(chunk);
      chunk.piece[0] = packed.codes;
      scale_byte = packed.scales;
    } else {
      chunk = widen_nv<DType::bf16>(quantise_nv<kGiven>(chunk, row_scale));
    }
  }

  u32 thread_;
  bool is_weighed_ = false;
  u32 weight_bits_ = 0;
  WideChunk given_[kOwnChunks] = {};
  u32 scales_[kOwnChunks] = {};
};

// So the step that lists the tiles has nothing to convert.
DEVICE void convert_given_rows(const KernelArguments&, u32, u32) {}
