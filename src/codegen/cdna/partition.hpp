// The sizes that follow from a variant, which kernels_templates/cdna/partition.hip takes, and what they cost.
#pragma once

#include <algorithm>
#include <cstdint>

#include "codegen/family.hpp"

namespace fp4jit::cdna {

inline constexpr int kFragmentRows = 16;
inline constexpr int kSimds = 4;

// The waves of a workgroup quantise its rows of A between them, and share them through LDS.
inline constexpr ExtraKnob kShareKnob{"share", 1};
inline bool shares(const Config& config) { return config.extra(kShareKnob.name) != 0; }

// In the family sweep: how many groups of fragments of weights each wave takes, one after the other.
inline constexpr ExtraKnob kTurnsKnob{"turns", 64};
inline int turns_of(const Config& config) { return config.extra(kTurnsKnob.name); }
inline int columns_of_turn(const Config& config) { return config.tile_n / std::max(turns_of(config), 1); }

// In the family tiled: the scales of A stay in LDS over all of K.
inline constexpr ExtraKnob kHoldKnob{"hold", 1};

// One operand as a kernel's loop loads it.
struct Side {
  bool packed = true;
  bool fp8 = false;
  bool fp8_scales = false;
  bool held_scales = false;
  Layout scale_layout = Layout::plain;
  int scales_per_chunk = 1;
  int rows = 0;       // per tile
  int fragments = 0;  // that a wave has at a time

  [[nodiscard]] int pieces_per_chunk() const { return packed ? 1 : fp8 ? 2 : 4; }
  [[nodiscard]] int slab_registers() const {
    if (fp8) return 9 * fragments;
    if (!packed) return 16 * fragments;
    const bool pairs_rows = scale_layout == Layout::aiter && fragments % 2 == 0;
    return (4 * fragments) + (scales_per_chunk * fragments / (pairs_rows ? 2 : 1));
  }
  [[nodiscard]] double bytes_per_value() const { return packed ? 0.5 + (scales_per_chunk / 32.0) : fp8 ? 1 : 2; }
};

struct Partition {
  // The tile must divide among the waves.
  explicit Partition(const Variant& variant);

  Side a;
  Side b;
  int steps;   // per wave and round
  int rounds;  // per slice of K
  int waves;
  bool ragged;      // the last round reaches beyond K
  bool whole_sums;  // a wave has all of K

  [[nodiscard]] int slots() const { return a.fragments * b.fragments; }
  [[nodiscard]] int sum_registers() const { return 4 * slots(); }
};

// As kHeldRowBytes in kernels_templates/cdna/held_scales.hip.
int held_row_bytes(const Variant& variant, const Partition& partition);

// Legality must not depend on the run-time N of a swapped product, which has one row of FP4 activations.
bool may_be_swapped(const Problem& problem);

// Whether 32 neighbouring columns of a tile can lie in two tiles of the aiter scale layout.
bool breaks_scale_tiles(const Problem& problem);

// What turning slabs into MFMA operands takes, for one wave and step.
struct Conversion {
  int instructions;
  int registers;
  int mfmas_per_slot;  // one with an FP8 operand takes as long as two
};
Conversion conversion_of(const Variant& variant, const Partition& partition);

// The same for quantising one fragment of A.
Conversion quantisation_of(const Problem& problem);

// kernels_templates/cdna/finish.hip exchanges the sums of this many fragments of A at a time, through this much LDS.
int pass_fragments(const Partition& partition);
std::int64_t finish_bytes(const Partition& partition);

}  // namespace fp4jit::cdna
