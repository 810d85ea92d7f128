// The weight shapes of a transformer, as vLLM and SGLang fuse and shard its linear layers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace fp4jit {

// By the names of Hugging Face's config.json.
struct ModelConfig {
  std::string type;
  std::function<std::optional<std::int64_t>(const char* key)> size;
};

struct LinearLayer {
  std::string name;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

// Throws if a size is missing, or cannot be divided among the ranks.
std::vector<LinearLayer> linear_layers(const ModelConfig& config, std::int64_t tensor_parallel);

}  // namespace fp4jit
