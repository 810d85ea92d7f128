#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/conventions.hpp"
#include "checkpoint/members.hpp"

namespace fp4jit {
namespace {

bool is_in_groups(const Json& spec, int size) {
  const Json& axis = number_member(spec, "ch_axis");
  return word_member(spec, "qscheme") == "per_group" && number_member(spec, "group_size") == size &&
         (axis.is_null() || axis == -1);
}

bool is_mx(const Json& spec) { return is_in_groups(spec, 32) && word_member(spec, "scale_format") == "e8m0"; }

Operand fp8_inputs(const Json& spec) {
  if (word_member(spec, "dtype") != "fp8_e4m3") return {.other = excerpt(word_member(spec, "dtype"))};
  if (member(spec, "symmetric") == false) return {.other = "asymmetric FP8"};
  const std::string scheme = word_member(spec, "qscheme");
  const bool dynamic = is_set(member(spec, "is_dynamic"));
  if (!dynamic && scheme == "per_tensor") return fp8_under(Rule::static_scale);
  // The axis of the tokens, with or without one of batches before it.
  const Json& axis = number_member(spec, "ch_axis");
  if (dynamic && scheme == "per_channel" && (axis == 0 || axis == 1 || axis == -2)) return fp8_under(Rule::token);
  if (dynamic && is_mx(spec)) return fp8_under(Rule::rceil);
  return {.other = fmt::format("FP8 ({}, {})", dynamic ? "dynamic" : "static", excerpt(scheme))};
}

// NVFP4 is two stages, of which the second quantises the scales of the first.
bool is_nvfp4(const Json& stages) {
  return stages.size() == 2 && is_in_groups(stages[0], 16) && word_member(stages[1], "dtype") == "fp8_e4m3" &&
         word_member(stages[1], "qscheme") == "per_tensor" && member(stages[1], "is_scale_quant") != false &&
         member(stages[1], "is_dynamic") != true;
}

Operand operand_of(const Json& stages, bool is_input) {
  if (stages.empty()) return {};
  const Json& first = stages.is_array() ? stages[0] : stages;
  const std::string type = word_member(first, "dtype");
  const bool is_fp8 = type.starts_with("fp8");
  const bool has_stages = stages.is_array() && stages.size() > 1;
  if (is_fp8 && (!is_input || has_stages)) return {.other = "FP8"};
  if (!is_fp8 && type != "fp4") return {.other = excerpt(type)};
  if (const std::string ties = word_member(first, "round_method"); is_input && !ties.empty() && ties != "half_even") {
    return {.other = fmt::format("{} (rounded by {})", is_fp8 ? "FP8" : "FP4", excerpt(ties))};
  }
  if (is_fp8) return fp8_inputs(first);
  if (is_input && member(first, "is_dynamic") == false) return {.other = "static FP4"};
  if (has_stages) {
    return is_nvfp4(stages) ? Operand{.format = Format::nvfp4} : Operand{.other = "FP4 in several stages"};
  }
  if (is_mx(first)) return {.format = Format::mxfp4};
  return {.other = "FP4 (neither MXFP4 nor NVFP4)"};
}

Scheme scheme_of_layer(const Json& layer, bool feeds_kv_cache, std::vector<std::string>& notes) {
  if (is_set(member(layer, "bias"))) return {.other = "a quantised bias"};
  if (is_set(member(layer, "output_tensors")) && !feeds_kv_cache) return {.other = "quantised outputs"};
  const Json& inputs = member(layer, "input_tensors");
  Scheme scheme = scheme_of(operand_of(member(layer, "weight"), false), operand_of(inputs, true));
  const bool is_mxfp8 = scheme.rule == Rule::rceil;
  if (scheme.op != Op::mxfp4 && !is_mxfp8) return scheme;
  const std::string mode = word_member(inputs.is_array() ? inputs[0] : inputs, "scale_calculation_mode");
  if (mode == "floor") {
    scheme.rule = Rule::floor;
  } else if (!mode.empty() && mode != "even" && mode != "ceil") {
    return {.other = "activations with the scale_calculation_mode " + excerpt(mode)};
  } else if (is_mxfp8) {
    constexpr std::string_view kNote =
        "MXFP8 activations take the rule rceil, the least scale that clips nothing, for their scale_calculation_mode";
    if (std::ranges::count(notes, kNote) == 0) notes.emplace_back(kNote);
  } else if (mode == "ceil") {
    scheme.rule = Rule::ceil;
  }
  return scheme;
}

// Other algorithms, and the other rotations, are in the stored values already.
bool rotates_at_run_time(const Json& algorithms) {
  const auto rotates = [](const Json& algorithm) {
    return is_set(member(algorithm, "online_r1_rotation")) || is_set(member(algorithm, "r3")) ||
           is_set(member(algorithm, "r4"));
  };
  return algorithms.is_array() ? std::ranges::any_of(algorithms, rotates) : rotates(algorithms);
}

}  // namespace

Quantisation read_quark(const Json& config) {
  Quantisation result{.convention = "Quark"};
  add_patterns(result.left_alone, config, {"exclude"});
  const Json& export_options = object_member(config, "export");
  const Json& kv_cache = object_member(config, "kv_cache_quant_config");
  const std::vector<std::string> kv_layers = list_member(export_options, "kv_cache_group");
  std::vector<std::pair<std::string, Scheme>> patterns;
  for (const auto& [pattern, layer] : object_member(config, "layer_quant_config").items()) {
    const bool feeds_kv_cache = kv_cache.contains(pattern) || std::ranges::count(kv_layers, pattern) != 0;
    patterns.emplace_back(pattern, scheme_of_layer(layer, feeds_kv_cache, result.notes));
  }
  // Quark takes the first that matches, but saving sorts them. A narrow pattern has an effect only ahead of a wide one.
  std::ranges::sort(patterns, {}, [](const auto& entry) {
    return std::pair(-std::ssize(entry.first), std::string_view(entry.first));
  });
  add_groups(result, patterns);
  const Json& linear = object_member(object_member(config, "layer_type_quant_config"), "Linear");
  result.otherwise =
      scheme_of_layer(linear.is_null() ? object_member(config, "global_quant_config") : linear, false, result.notes);

  if (rotates_at_run_time(member(config, "algo_config"))) {
    put_beyond_ops(result, "activations that are rotated first (input_rotation, by algo_config)");
  }
  if (word_member(export_options, "weight_format") == "fake_quantized") {
    put_beyond_ops(result, "weights that were exported in 16 bits (fake_quantized)");
  }
  if (!kv_cache.empty() || !kv_layers.empty()) result.notes.emplace_back(kAboutKvCache);
  note_unknown(result, config,
               "quant_method exclude export global_quant_config layer_quant_config layer_type_quant_config "
               "algo_config kv_cache_quant_config kv_cache_post_rope quant_mode version");
  return result;
}

}  // namespace fp4jit
