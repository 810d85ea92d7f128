// The matrices of a model on one rank, fused and sharded as vLLM does it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fp4jit/types.hpp"
#include "lib/shapes/model.hpp"
#include "lib/shapes/model_config.hpp"
#include "lib/shapes/model_types.hpp"

namespace fp4jit {

using Blocks = std::vector<std::int64_t>;

// One product of each of some blocks, or with an engine their whole layers of experts.
struct Weights {
  struct Part {
    std::string name;  // within the module, or within one of its experts
    std::int64_t n = 0;
  };

  std::string label;  // for messages
  Blocks blocks;      // none for the output layer
  std::string module;
  std::vector<Part> parts;
  std::int64_t k = 0;
  bool is_routed = false;  // each expert has these parts
  bool is_spared = false;  // it stays in 16 bits unless the config quantises it

  // For a whole layer. Its `k` is I, and its last part's `n` is H.
  std::int64_t experts = 0;  // on all ranks
  std::int64_t topk = 0;
  Activation activation = Activation::none;
};

// Throws if a size is missing, or cannot be divided among the ranks.
std::vector<Weights> weights_of(const ModelConfig& config, const ModelType& type, const ModelOptions& options);

}  // namespace fp4jit
