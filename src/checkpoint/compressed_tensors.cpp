#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/conventions.hpp"
#include "checkpoint/members.hpp"

namespace fp4jit {
namespace {

Operand fp8_inputs(const Json& spec) {
  if (member(spec, "symmetric") == false) return {.other = "asymmetric FP8"};
  const std::string strategy = word_member(spec, "strategy");
  const Json& group = number_member(spec, "group_size");
  const bool dynamic = is_set(member(spec, "dynamic"));
  if (strategy == (dynamic ? "token" : "tensor")) return fp8_under(dynamic ? Rule::token : Rule::static_scale);
  // The exporter's scale differs from rceil's only where a block's largest value is exact under both.
  if (dynamic && strategy == "group" && group == 32 && word_member(spec, "scale_dtype") == "torch.uint8") {
    return fp8_under(Rule::rceil);
  }
  const std::string size = group.is_null() ? "" : " of " + excerpt(json_text(group));
  return {.other = fmt::format("FP8 ({}, by {}{})", dynamic ? "dynamic" : "static", excerpt(strategy), size)};
}

Operand operand_of(const Json& spec, bool is_input) {
  if (spec.is_null()) return {};
  const bool is_float = word_member(spec, "type") == "float";
  const Json& bits = number_member(spec, "num_bits");
  const std::string name = (is_float ? "FP" : "INT") + excerpt(json_text(bits));
  if (is_input && is_float && bits == 8) return fp8_inputs(spec);
  if (!is_float || bits != 4) return {.other = name};
  if (member(spec, "symmetric") == false) return {.other = "asymmetric FP4"};

  const std::string strategy = word_member(spec, "strategy");
  const std::string scales = word_member(spec, "scale_dtype");
  const Json& group = number_member(spec, "group_size");
  const Json& dynamic = member(spec, "dynamic");
  if (strategy == "group" && group == 32 && (scales.empty() || scales == "torch.uint8")) {
    return is_input && dynamic != true ? Operand{.other = "static MXFP4"} : Operand{.format = Format::mxfp4};
  }
  if (strategy == "tensor_group" && group == 16 && (scales.empty() || scales == "torch.float8_e4m3fn")) {
    return is_input && dynamic == true ? Operand{.other = "NVFP4 with a dynamic global scale"}
                                       : Operand{.format = Format::nvfp4};
  }
  return {.other = fmt::format("FP4 (by {} of {})", excerpt(strategy), excerpt(json_text(group)))};
}

// A transform of the weights alone is in the stored values already.
bool transforms_at_run_time(const Json& transforms) {
  for (const Json& group : object_member(transforms, "config_groups")) {
    for (const Json& use : member(group, "apply")) {
      if (!word_member(use, "location").starts_with("weight")) return true;
    }
  }
  return false;
}

}  // namespace

Quantisation read_compressed_tensors(const Json& config) {
  Quantisation result{.convention = "compressed-tensors"};
  add_patterns(result.left_alone, config, {"ignore"});
  std::vector<std::pair<std::string, Scheme>> targets;
  for (const Json& group : object_member(config, "config_groups")) {
    Scheme scheme = scheme_of(operand_of(object_member(group, "weights"), false),
                              operand_of(object_member(group, "input_activations"), true));
    if (is_set(member(group, "output_activations"))) scheme = {.other = "quantised outputs"};
    note_unknown(result, group, "targets weights input_activations output_activations format");
    for (std::string& target : list_member(group, "targets")) {
      if (target == "Linear") result.otherwise = scheme;
      targets.emplace_back(std::move(target), scheme);
    }
  }
  // The exporter tries them in the order of their text.
  std::ranges::sort(targets, {}, [](const auto& target) { return std::string_view(target.first); });
  add_groups(result, targets);

  if (transforms_at_run_time(object_member(config, "transform_config"))) {
    put_beyond_ops(result, "activations that are rotated first (transform_config)");
  }
  const std::string sparse_format = word_member(object_member(config, "sparsity_config"), "format");
  if (!sparse_format.empty() && sparse_format != "dense") put_beyond_ops(result, "sparse weights (sparsity_config)");
  if (is_set(member(config, "kv_cache_scheme"))) result.notes.emplace_back(kAboutKvCache);
  note_unknown(result, config,
               "quant_method config_groups ignore format transform_config sparsity_config kv_cache_scheme "
               "quantization_status global_compression_ratio version");
  return result;
}

}  // namespace fp4jit
