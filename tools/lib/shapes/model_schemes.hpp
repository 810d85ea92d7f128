// How a checkpoint quantises a model's weights, block by block.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/quantisation.hpp"
#include "lib/shapes/model_weights.hpp"

namespace fp4jit {

class ModelSchemes {
 public:
  ModelSchemes(const Quantisation& quantisation, const ModelConfig& config, const ModelType& type);

  // Each scheme that some block has for these weights, once. Parts that differ have no op.
  [[nodiscard]] std::vector<Scheme> of(const Weights& weights) const;

 private:
  [[nodiscard]] Scheme of_spellings(const std::vector<std::string>& names) const;
  [[nodiscard]] std::vector<Scheme> of_parts(const Weights& weights, std::int64_t block) const;

  const Quantisation& quantisation_;
  std::vector<std::string> block_prefixes_;
  std::vector<std::string> output_prefixes_{""};
};

}  // namespace fp4jit
