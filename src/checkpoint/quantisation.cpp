#include "checkpoint/quantisation.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/conventions.hpp"
#include "checkpoint/members.hpp"

namespace fp4jit {
namespace {

Quantisation experts_alone(const char* convention, const Json& config, Op op) {
  Quantisation result{.convention = convention, .leaves_whole_modules = true};
  add_patterns(result.left_alone, config, {"modules_to_not_convert", "ignored_layers"});
  Quantisation::Group& experts = result.groups.emplace_back();
  for (const char* pattern : {"experts.*", "*.experts.*"}) experts.layers.add(pattern);
  experts.scheme.op = op;
  return result;
}

Quantisation read_gpt_oss(const Json& config) {
  Quantisation result = experts_alone("gpt-oss", config, Op::mxfp4_w4a16);
  note_unknown(result, config, "quant_method modules_to_not_convert");
  return result;
}

// Its reference rounds activations to FP8, so 16 bits lose nothing.
Quantisation read_deepseek_v4(const Json& config) {
  const std::string algorithm = word_member(config, "moe_quant_algo");
  Quantisation result = experts_alone("DeepSeek-V4", config, algorithm == "nvfp4" ? Op::nvfp4 : Op::mxfp4_w4a16);
  if (!algorithm.empty() && algorithm != "nvfp4") put_beyond_ops(result, "experts in " + excerpt(algorithm));
  result.otherwise.other = "FP8 weights";
  note_unknown(result, config,
               "quant_method activation_scheme fmt scale_fmt weight_block_size expert_dtype store_dtype "
               "moe_quant_algo modules_to_not_convert ignored_layers");
  return result;
}

bool has_fp4_experts(const Json& model, const Json& config) {
  for (const std::string& type :
       {word_member(config, "expert_dtype"), word_member(config, "store_dtype"), word_member(model, "expert_dtype")}) {
    if (!type.empty()) return type == "fp4" || type == "mxfp4";
  }
  return word_member(model, "model_type").starts_with("deepseek_v4");
}

// Null where it has none, or is one itself.
const Json* quantisation_config(const Json& model) {
  for (const Json* owner : {&model, &object_member(model, "text_config")}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (const Json& config = object_member(*owner, key); !config.empty()) return &config;
    }
  }
  return nullptr;
}

}  // namespace

Scheme scheme_of(const Operand& weights, const Operand& activations, Rule rule) {
  if (!weights.other.empty()) return {.other = weights.other + " weights"};
  const bool mx = weights.format == Format::mxfp4;
  if (!activations.format && activations.other.empty()) {
    return weights.format ? Scheme{.op = mx ? Op::mxfp4_w4a16 : Op::nvfp4_w4a16} : Scheme{};
  }
  if (weights.format && activations.format == weights.format) {
    return mx ? Scheme{.op = Op::mxfp4, .rule = rule} : Scheme{.op = Op::nvfp4};
  }
  if (mx && activations.fp8_rule) return {.op = Op::mxfp4_w4a8, .rule = *activations.fp8_rule};
  const auto spell = [](const Operand& operand) -> std::string {
    if (!operand.format) return operand.other.empty() ? "16-bit" : operand.other;
    return operand.format == Format::mxfp4 ? "MXFP4" : "NVFP4";
  };
  return {.other = fmt::format("{} weights with {} activations", spell(weights), spell(activations))};
}

void add_groups(Quantisation& quantisation, const std::vector<std::pair<std::string, Scheme>>& entries) {
  NamePatterns all;  // holds the entries to the limits of one list
  std::vector<Quantisation::Group>& groups = quantisation.groups;
  for (const auto& [entry, scheme] : entries) {
    all.add(entry);
    // Where a name is listed does not matter, so it needs no group of its own.
    auto group = all.lists(entry) ? std::ranges::find(groups, scheme, &Quantisation::Group::scheme) : groups.end();
    if (group == groups.end()) group = groups.insert(group, {.scheme = scheme});
    group->layers.add(entry);
  }
}

void put_beyond_ops(Quantisation& quantisation, const std::string& cause) {
  if (quantisation.otherwise.op) quantisation.otherwise = {.other = cause};
  for (Quantisation::Group& group : quantisation.groups) {
    if (group.scheme.op) group.scheme = {.other = cause};
  }
}

Scheme Quantisation::scheme(std::string_view name, std::string_view alias) const {
  const auto either = [&](const NamePatterns& patterns, auto has) {
    return (patterns.*has)(name) || (!alias.empty() && alias != name && (patterns.*has)(alias));
  };
  if (either(left_alone, leaves_whole_modules ? &NamePatterns::covers : &NamePatterns::matches)) return {};
  for (const auto has : {&NamePatterns::lists, &NamePatterns::matches}) {
    for (const Group& group : groups) {
      if (either(group.layers, has)) return group.scheme;
    }
  }
  return otherwise;
}

Quantisation read_quantisation(const Json& config) {
  if (!config.is_object()) reject("the config is {}; expected a JSON object", excerpt(json_text(config)));
  const Json* const nested = quantisation_config(config);
  const Json& settings = nested != nullptr ? *nested : config;
  const std::string method = word_member(settings, "quant_method");
  const Json& producer = member(settings, "producer");
  const bool by_modelopt = producer.is_object() && word_member(producer, "name") == "modelopt";
  const bool has_algorithm = settings.contains("quant_algo") || member(settings, "quantization").contains("quant_algo");
  if (method.starts_with("modelopt") || (method.empty() && (by_modelopt || has_algorithm))) {
    return read_modelopt(settings);
  }
  if (method == "compressed-tensors" || method == "compressed_tensors") return read_compressed_tensors(settings);
  if (method == "quark") return read_quark(settings);
  if (method == "mxfp4" || method == "gpt_oss_mxfp4") return read_gpt_oss(settings);
  if ((method == "fp8" || method == "deepseek_v4_fp8") && has_fp4_experts(config, settings)) {
    return read_deepseek_v4(settings);
  }
  if (method.empty() && nested != nullptr) reject("the quantisation config has no \"quant_method\"");
  if (method.empty()) return {};
  return {.convention = excerpt(method), .otherwise = {.other = fmt::format("the method \"{}\"", excerpt(method))}};
}

}  // namespace fp4jit
