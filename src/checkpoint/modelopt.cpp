#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/conventions.hpp"
#include "checkpoint/members.hpp"

namespace fp4jit {
namespace {

Scheme scheme_of_algorithm(const Json& recipe) {
  const std::string algorithm = word_member(recipe, "quant_algo");
  if (algorithm.empty()) return {};
  if (algorithm == "w4a8_nvfp4_fp8") return scheme_of({.format = Format::nvfp4}, {.other = "FP8"});
  const bool is_mx = algorithm == "w4a8_mxfp4_fp8";
  if (!is_mx && algorithm != "nvfp4" && algorithm != "nvfp4_awq" && algorithm != "w4a16_nvfp4") {
    return {.other = "the algorithm " + excerpt(json_text(member(recipe, "quant_algo")))};
  }
  if (const Json& group = number_member(recipe, "group_size"); !group.is_null() && group != (is_mx ? 32 : 16)) {
    return {.other = "FP4 weights in groups of " + excerpt(json_text(group))};
  }
  if (is_mx) return {.op = Op::mxfp4_w4a8, .rule = Rule::static_scale};
  // Some weight-only checkpoints say NVFP4, and differ only in their groups.
  const Json& groups = object_member(recipe, "config_groups");
  const bool inputs_stay = !groups.empty() && std::ranges::all_of(groups, [](const Json& group) {
    return member(group, "input_activations").is_null();
  });
  return {.op = algorithm == "w4a16_nvfp4" || inputs_stay ? Op::nvfp4_w4a16 : Op::nvfp4};
}

void read_mixed_layers(Quantisation& result, const Json& layers) {
  std::vector<std::pair<std::string, Scheme>> entries;
  for (const auto& [name, recipe] : layers.items()) {
    entries.emplace_back(name, scheme_of_algorithm(recipe));
    if (name.ends_with(".experts")) entries.emplace_back(name + ".*", scheme_of_algorithm(recipe));
  }
  add_groups(result, entries);
}

}  // namespace

Quantisation read_modelopt(const Json& config) {
  const Json& recipe = config.contains("quantization") ? object_member(config, "quantization") : config;
  Quantisation result{.convention = "ModelOpt", .leaves_whole_modules = true};
  add_patterns(result.left_alone, recipe, {"ignore", "exclude_modules"});
  if (word_member(recipe, "quant_algo") == "mixed_precision") {
    read_mixed_layers(result, object_member(recipe, "quantized_layers"));
  } else {
    result.otherwise = scheme_of_algorithm(recipe);
  }

  if (is_set(member(config, "weight_scale_encoding")) || is_set(member(recipe, "weight_scale_encoding"))) {
    put_beyond_ops(result, "compressed block scales (weight_scale_encoding)");
  }
  if (is_set(member(recipe, "kv_cache_scheme")) || is_set(member(recipe, "kv_cache_quant_algo"))) {
    result.notes.emplace_back(kAboutKvCache);
  }
  note_unknown(result, recipe,
               "quant_method quant_algo producer config_groups group_size ignore exclude_modules quantized_layers "
               "kv_cache_scheme kv_cache_quant_algo pre_quant_scale has_zero_point weight_scale_encoding");
  return result;
}

}  // namespace fp4jit
