// The host's view of kernels_templates/cdna/partition.hip: the sizes that follow from a variant, and what they cost.
#pragma once

#include <cstdint>

#include "codegen/family.hpp"

namespace fp4jit::cdna {

inline constexpr int kFragmentRows = 16;
inline constexpr int kStepK = 128;
inline constexpr int kSimds = 4;

// One operand as a kernel loads it.
struct Side {
  bool packed = true;
  Layout scale_layout = Layout::plain;
  int rows = 0;       // per tile
  int fragments = 0;  // per wave
};

struct Partition {
  // The tile must divide among the waves.
  explicit Partition(const Variant& variant);

  Side a;
  Side b;
  int steps;   // per wave and round
  int rounds;  // per slice of K
  int waves;
  int scales_per_chunk;
  bool ragged;  // the last round reaches beyond K

  [[nodiscard]] int slots() const { return a.fragments * b.fragments; }
  [[nodiscard]] int sum_registers() const { return 4 * slots(); }
  [[nodiscard]] int slab_registers(const Side& side) const {
    if (!side.packed) return 16 * side.fragments;
    const bool pairs_rows = side.scale_layout == Layout::aiter && side.fragments % 2 == 0;
    return (4 * side.fragments) + (scales_per_chunk * side.fragments / (pairs_rows ? 2 : 1));
  }
  [[nodiscard]] double bytes_per_value(const Side& side) const {
    return side.packed ? 0.5 + (scales_per_chunk / 32.0) : 2;
  }
};

// What turning slabs into MFMA operands takes, for one wave and step.
struct Conversion {
  int instructions;
  int registers;
  int mfmas_per_slot;
};
Conversion conversion_of(const Variant& variant, const Partition& partition);

// The LDS through which kernels_templates/cdna/finish.hip exchanges sums.
std::int64_t finish_bytes(const Partition& partition);

}  // namespace fp4jit::cdna
