#include "lib/shapes/model_schemes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace fp4jit {

// Exporters write the names of the files or those of transformers' modules, which differ for some models.
ModelSchemes::ModelSchemes(const Quantisation& quantisation, const ModelConfig& config, const ModelType& type)
    : quantisation_(quantisation), block_prefixes_{std::string(type.blocks)} {
  if (config.is_multimodal()) {
    block_prefixes_ = {fmt::format("language_model.{}", type.blocks), "model.language_model.layers"};
    output_prefixes_.emplace_back("language_model.");
  } else if (type.blocks != "model.layers") {
    block_prefixes_.emplace_back("model.layers");
  }
}

// Of one matrix's names, the first that the config mentions counts.
Scheme ModelSchemes::of_spellings(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    if (Scheme scheme = quantisation_.scheme(name); scheme != quantisation_.otherwise) return scheme;
  }
  return quantisation_.otherwise;
}

std::vector<Scheme> ModelSchemes::of_parts(const Weights& weights, std::int64_t block) const {
  // Engines run a layer's experts under one scheme, so the first and the last stand for all.
  std::vector<std::string> owners{""};
  if (weights.is_routed) owners = {"0."};
  if (weights.experts > 1) owners.push_back(fmt::format("{}.", weights.experts - 1));
  std::vector<Scheme> schemes;
  for (const std::string& owner : owners) {
    for (const Weights::Part& part : weights.parts) {
      std::vector<std::string> names;
      for (const std::string& prefix : block_prefixes_) {
        const std::string module = fmt::format("{}.{}.{}.", prefix, block, weights.module);
        names.push_back(module + owner + part.name);
        // Some checkpoints stack a layer's experts in two tensors.
        if (weights.is_routed && part.name.ends_with("_proj")) {
          names.push_back(module + (part.name == "down_proj" ? "down_proj" : "gate_up_proj"));
        }
      }
      schemes.push_back(of_spellings(names));
    }
  }
  return schemes;
}

std::vector<Scheme> ModelSchemes::of(const Weights& weights) const {
  if (weights.blocks.empty()) {
    std::vector<std::string> names = output_prefixes_;
    for (std::string& name : names) name += weights.parts.front().name;
    return {of_spellings(names)};
  }
  std::vector<Scheme> found;
  for (const std::int64_t block : weights.blocks) {
    const std::vector<Scheme> parts = of_parts(weights, block);
    const bool alike = std::ranges::count(parts, parts.front()) == std::ssize(parts);
    const Scheme scheme = alike ? parts.front() : Scheme{.other = "parts that are quantised in different ways"};
    if (std::ranges::count(found, scheme) == 0) found.push_back(scheme);
  }
  return found;
}

}  // namespace fp4jit
