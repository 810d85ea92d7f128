// The problems of a model, from its Hugging Face config.json.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/shapes/shapes.hpp"

namespace fp4jit {

inline constexpr std::string_view kAboutAnyModel =
    "Two ways work for any model: call fp4jit.torch.tune on it, or run it with FP4JIT_MISS_LOG=FILE and give that file "
    "to --shapes";

// ModelOpt may keep the quantisation in this file, beside config.json.
inline constexpr const char* kModelOptFile = "hf_quant_config.json";

// Without one, shapes are fused and sharded as vLLM and SGLang do it, but carry no fields, and experts are plain
// matrices.
enum class Engine { none, vllm, transformers };

Engine parse_engine(std::string_view name);

struct ModelOptions {
  Engine engine = Engine::none;
  std::int64_t tensor_parallel = 1;
  std::int64_t expert_parallel = 1;
  std::vector<std::int64_t> batch_sizes{1, 4, 16, 64, 256};
  bool fp8_activations = false;  // for MXFP4 weights whose checkpoint leaves activations in 16 bits
};

struct ModelFiles {
  std::string name;
  std::string config;
  // Gives kModelOptFile, if there is one. Called only where the config has no quantisation.
  std::function<std::optional<std::string>()> read_modelopt = [] { return std::nullopt; };
};

struct ModelShapes : ShapeList {
  std::vector<Shape> layers;  // of experts, for make_layer()
};

// What one rank calls, at each batch size; never nothing. `flags` are those that will override the shapes' fields.
ModelShapes parse_model(ModelFiles files, const ModelOptions& options, const GivenFields& flags = {});

}  // namespace fp4jit
