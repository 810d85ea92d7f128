// A kernel family: one template, with the rules for its variants.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.hpp"
#include "codegen/load.hpp"
#include "codegen/program.hpp"
#include "codegen/source_builder.hpp"
#include "core/config.hpp"
#include "core/problem.hpp"
#include "core/target.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// What a family sees. The problem is already oriented: a swapped product arrives with M = 1 and its rows as N.
// After a step that converts A it has the type that it takes, and beside bf16 values a w4a16 op, which keeps the rule.
// If it requantises, its output type is fp4 or fp8.
// Source and Program must not depend on M, N or L; the generator itself compiles N in.
struct Variant {
  const Problem& problem;
  const Config& config;
  const Target& target;

  [[nodiscard]] std::int64_t tiles_m() const { return expected_row_tiles(problem, config.tile_m); }
  [[nodiscard]] std::int64_t tiles_n() const { return ceil_div(problem.n, config.tile_n); }
  [[nodiscard]] std::int64_t workgroups() const { return tiles_m() * tiles_n() * config.split_k * problem.l; }
};

// Whether a step of the call has converted A, or would have if it were needed.
constexpr bool is_converted_beforehand(const Problem& seen) {
  return is_grouped(seen) || seen.a_dtype == DType::fp8 || (seen.op == Op::mxfp4_w4a16 && is_for_fp8(seen.rule));
}

// Whether each row of A has a factor, which the product applies to its sums.
constexpr bool has_row_factors(const Problem& seen) {
  return seen.rule == Rule::token || (seen.op == Op::mxfp4 && seen.a_dtype == DType::fp8);
}

// Every family walks K in steps of this many values.
inline constexpr int kStepK = 128;

// The constants of common/scheduler.hip.
struct Schedule {
  int band = 1;
  int neighbours = 1;
  int patches = 1;
  bool persistent = false;
  int stream_groups = 0;
  int shared_tiles = 0;
  bool sums_tokens = false;  // a workgroup takes all of a token's slots, and adds their outputs
};

struct ExtraKnob {
  std::string_view name;
  int most;
};

class Family {
 public:
  virtual ~Family() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual bool serves(const Target& target) const = 0;
  [[nodiscard]] virtual std::span<const ExtraKnob> extra_knobs() const = 0;
  // The layouts that its kernels read. Any other is illegal for it.
  [[nodiscard]] virtual bool reads(Layout layout) const = 0;
  // Whether it takes A as folded_rows() has it, which serves only problems that can_fold_scales().
  [[nodiscard]] virtual bool folds_scales() const { return false; }
  // Whether its product converts a grouped A as it is given, so that no earlier step does.
  [[nodiscard]] virtual bool converts_rows() const { return false; }
  // Whether its workgroups leave no room beside them for those of the next call's first step.
  [[nodiscard]] virtual bool fills_its_unit() const { return false; }
  // Configs that between them take every path of program(), schedule() and emit(). kernel_version() follows them.
  [[nodiscard]] virtual std::vector<Config> examples() const = 0;

  // Rules of this family alone. Knobs are within their parsed ranges and a workgroup has at most 1024 threads.
  [[nodiscard]] virtual std::optional<std::string> why_illegal(const Variant& variant) const = 0;
  // Variants that could be the fastest, for M >= 1. Illegal ones are dropped afterwards.
  [[nodiscard]] virtual std::vector<Config> propose(const Problem& problem, const Target& target) const = 0;
  // The same kernel in each way of overlapping its neighbours that could be the fastest.
  [[nodiscard]] virtual std::vector<Config> in_each_overlap(const Config& config) const { return {config}; }

  // These take legal variants.
  [[nodiscard]] virtual double cost_us(const Variant& variant) const = 0;
  [[nodiscard]] virtual Program program(const Variant& variant) const = 0;
  [[nodiscard]] virtual Schedule schedule(const Variant& variant) const = 0;
  // Adds the family's own constants and its template. Those of the problem and the schedule are already there.
  virtual void emit(const Variant& variant, SourceBuilder& source) const = 0;
};

// The step that writes C, with a workgroup for each slice of each tile.
inline Step product_step(const Config& config, int threads) {
  return {.threads = threads, .groups = {.per_tile = config.split_k}};
}

// Gives a program what common/split_k.hip needs.
inline void split_through_workspace(const Config& config, Program& program) {
  program.counters.per_tile = 1;
  program.bytes_of(Region::partials).per_tile =
      std::int64_t{sizeof(float)} * config.split_k * config.tile_m * config.tile_n;
}

std::span<const Family* const> cdna_families();
std::span<const Family* const> nvidia_families();

}  // namespace fp4jit
