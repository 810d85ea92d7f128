// A reader for each exporter's `quantization_config`, and what they share.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/quantisation.hpp"

namespace fp4jit {

Quantisation read_compressed_tensors(const Json& config);
Quantisation read_modelopt(const Json& config);
Quantisation read_quark(const Json& config);

// How one operand is quantised. With no member, it is not.
struct Operand {
  std::optional<Format> format;
  std::string other;             // as in "FP8"
  std::optional<Rule> fp8_rule;  // for FP8 that `mxfp4-w4a8` can take as its activations
};

inline Operand fp8_under(Rule rule) { return {.other = "FP8", .fp8_rule = rule}; }

Scheme scheme_of(const Operand& weights, const Operand& activations, Rule rule = Rule::even);

// Each entry is a name or a pattern. Of two patterns that match a layer, the earlier wins.
void add_groups(Quantisation& quantisation, const std::vector<std::pair<std::string, Scheme>>& entries);

// For something that changes every quantised layer's meaning, as in "inputs that are rotated first".
void put_beyond_ops(Quantisation& quantisation, const std::string& cause);

inline constexpr const char* kAboutKvCache = "the config quantises the KV cache, which is the engine's work";

}  // namespace fp4jit
