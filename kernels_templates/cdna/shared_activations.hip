// share=1: the waves quantise the tile's rows of A between them, over all of K, while the first weights are under way.
// A wave takes some steps of one fragment. It copies them to LDS in whole cache lines, and leaves the codes there too.
// The generator defines kSharedBytes for the codes and kGivenBytes for the copies, which are zero without share=1.
#pragma once
#include "cdna/product.hip"

// Both are in the order that lanes read. The scales of two fragments are neighbours, as Slab expects.
struct SharedStep {
  Piece codes[kFragmentsM][kWaveSize];
  u8 scales[Activations::kScalesPerChunk][kWaveSize][kFragmentsM];

  METHOD Piece piece(int fragment, int) const { return codes[fragment][lane_id()]; }
  template <typename Scale>
  METHOD Scale scale(int fragment, int column) const {
    return *reinterpret_cast<const Scale*>(&scales[column][lane_id()][fragment]);
  }
};

// One step of one fragment in 16 bits: two cache lines of each row. A copy fills eight rows of one line.
struct GivenFragment {
  static constexpr u32 kLinePieces = 8;
  static constexpr u32 kCopiedRows = kWaveSize / kLinePieces;

  Piece lines[2][kFragmentRows][kLinePieces];

  // Keeps the pieces that the LDS serves together in different banks.
  DEVICE u32 swizzled(u32 row, u32 piece) { return piece ^ row / 2 % 4; }

  METHOD WideChunk own_chunk(int k) const {
    WideChunk chunk;
    UNROLL for (int i = 0; i < 4; ++i) {
      const Piece piece = lines[lane_group() / 2][lane_row()][swizzled(lane_row(), lane_group() % 2 * 4 + i)];
      chunk.piece[i] = kK % kStepK == 0 || k + lane_group() * kChunkK + 8 * i < kK ? piece : Piece{};
    }
    return chunk;
  }
};

static_assert(!kShares || (kSplitK == 1 && kWaves % kFragmentsM == 0 &&
                           kSharedBytes == kRounds * (kTileK / kStepK) * sizeof(SharedStep) &&
                           kGivenBytes == kSteps * kFragmentsM * sizeof(GivenFragment)));

template <bool kEnabled>
class ActivationSharer {
 public:
  METHOD ActivationSharer(const KernelArguments& args, const Tile& tile, const u8* lds)
      : given_(reinterpret_cast<const GivenFragment*>(lds) + own_fragment()) {
    constexpr u32 kLinePieces = GivenFragment::kLinePieces, kCopiedRows = GivenFragment::kCopiedRows;
    const u32 row = lane_id() / kLinePieces;
    const u32 own_byte = GivenFragment::swizzled(row, lane_id() % kLinePieces) * sizeof(Piece);
    const u8* rows[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      rows[i] = GivenActivations::row(args, tile, own_fragment() * kFragmentRows + i * kCopiedRows + row).values;
    }
    const u8* source = rows[0];
    // LLVM 22 would test each further pointer for null as it became an LDS address.
    const u32 first = lds_address(lds) + own_fragment() * sizeof(GivenFragment);
    for_own_steps([&](u32 step) INLINED {
      UNROLL for (int line = 0; line < 2; ++line) {
        u32 byte = step * (2 * kStepK) + line * kLinePieces * sizeof(Piece) + own_byte;
        if constexpr (kK % kStepK != 0) byte = lesser(byte, 2 * kK - sizeof(Piece));
        UNROLL for (int i = 0; i < 2; ++i) {
          const u32 cell = (line * kFragmentRows + i * kCopiedRows) * kLinePieces;
          source = rows[i] + byte;
          copy_to_lds(source, first + step * kFragmentsM * sizeof(GivenFragment) + cell * sizeof(Piece));
        }
      }
    });
    marker_ = mark_copies(source);
  }

  // All waves call this. After it the copies' LDS is free.
  METHOD void publish(float global_scale, SharedStep* steps) const {
    await_marked_copies(marker_);
    for_own_steps([&](u32 step) INLINED {
      const WideChunk values = given_[step * kFragmentsM].own_chunk(step * kStepK);
      const PackedChunk packed = quantise(values, global_scale);
      steps[step].codes[own_fragment()][lane_id()] = packed.codes;
      UNROLL for (int i = 0; i < Activations::kScalesPerChunk; ++i) {
        steps[step].scales[i][lane_id()][own_fragment()] = packed.scales >> (8 * i);
      }
    });
    barrier();
  }

 private:
  DEVICE u32 own_fragment() { return wave_id() % kFragmentsM; }

  template <typename Body>
  DEVICE void for_own_steps(Body body) {
    const u32 wave = wave_id();
    __builtin_assume(wave < kWaves);
    _Pragma("nounroll") for (u32 step = wave / kFragmentsM; step < kSteps; step += kWaves / kFragmentsM) body(step);
  }

  const GivenFragment* given_;
  u32 marker_;
};

template <>
struct ActivationSharer<false> {
  METHOD ActivationSharer(const KernelArguments&, const Tile&, const u8*) {}
  METHOD void publish(float, SharedStep*) const {}
};
