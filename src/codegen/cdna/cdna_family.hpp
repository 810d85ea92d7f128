// What the gfx950 families share: everything but how operands travel from memory to a wave's registers.
#pragma once

#include <array>

#include "codegen/cdna/partition.hpp"
#include "codegen/cdna/prices.hpp"
#include "codegen/family.hpp"

namespace fp4jit::cdna {

// These change only how caches are used or in which order instructions issue, so propose() tries them on the variants
// that it keeps.
inline constexpr ExtraKnob kXcdKnob{"xcd", 1};
inline constexpr ExtraKnob kStreamKnob{"stream", 1};
inline constexpr ExtraKnob kThroughKnob{"through", 1};
inline constexpr ExtraKnob kInterleaveKnob{"interleave", 1};

// The cost cannot tell what these are worth.
inline constexpr std::array kHintKnobs{kStreamKnob, kThroughKnob, kInterleaveKnob};

// What a family's way of loading takes and gives, for one workgroup.
struct Pipeline {
  int registers = 0;  // per lane, beside the sums and the conversions
  std::int64_t lds_bytes = 0;
  int unrolled_rounds = 0;        // copies of a round in the code
  int instructions_per_step = 0;  // per wave, beside the MFMAs and the conversions
  bool into_registers = false;
  bool drains = false;  // once per round, nothing is in flight
  double rounds_in_flight = 0;
  int teams = 1;        // of the config's waves
  int held_chunks = 0;  // where a team holds one row of A in LDS: the chunks of 32 values that each thread brings
  // LLVM 21 crashes if a value that is loaded under a condition gets one of the registers that are meant for sums.
  bool loads_conditionally = false;
};

class CdnaFamily : public Family {
 public:
  [[nodiscard]] bool serves(const Target& target) const final { return target.features.scaled_fp4_mfma; }
  [[nodiscard]] bool reads(Layout layout) const final;
  [[nodiscard]] std::optional<std::string> why_illegal(const Variant& variant) const final;
  [[nodiscard]] std::vector<Config> propose(const Problem& problem, const Target& target) const final;
  [[nodiscard]] double cost_us(const Variant& variant) const final { return priced_us(variant, {}); }
  [[nodiscard]] double priced_us(const Variant& variant, const Prices& prices) const;
  [[nodiscard]] Program program(const Variant& variant) const final;
  [[nodiscard]] Schedule schedule(const Variant& variant) const override;
  void emit(const Variant& variant, SourceBuilder& source) const final;

 private:
  // These take variants whose tile divides among the waves.
  [[nodiscard]] virtual std::optional<std::string> why_pipeline_illegal(const Variant& variant,
                                                                        const Partition& partition) const = 0;
  [[nodiscard]] virtual Pipeline pipeline(const Variant& variant, const Partition& partition) const = 0;
  virtual void emit_pipeline(const Variant& variant, const Partition& partition, SourceBuilder& source) const = 0;

  // Tiles, waves and the family's own knobs. propose() tries stages, splits and the shared knobs on each.
  [[nodiscard]] virtual std::vector<Config> tilings(const Problem& problem) const = 0;
};

const Family& direct_family();
const Family& tiled_family();
const Family& sweep_family();
const Family& slot_family();

}  // namespace fp4jit::cdna
