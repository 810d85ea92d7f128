// What a checkpoint's configuration says about each of its layers. The loaders and the command line all ask this.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/name_patterns.hpp"
#include "db/json.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// With neither an op nor `other`, the layer is not quantised.
struct Scheme {
  std::optional<Op> op;
  Rule rule = Rule::even;  // counts only under `mxfp4` and `mxfp4-w4a8`
  std::string other;       // a quantisation that no op follows, as in "FP8 weights"

  friend bool operator==(const Scheme&, const Scheme&) = default;
};

struct Quantisation {
  // gpt-oss, Quark, ModelOpt, compressed-tensors or DeepSeek-V4; else the `quant_method`, or empty without one.
  std::string convention;
  // What it asks for that changes no layer's product, such as an FP8 KV cache, and options that are not known.
  std::vector<std::string> notes;

  struct Group {
    NamePatterns layers;
    Scheme scheme;
  };
  NamePatterns left_alone;
  bool leaves_whole_modules = false;
  std::vector<Group> groups;  // a listed name wins over a pattern, and else the first
  Scheme otherwise;

  // For a linear layer's name in the checkpoint, such as model.layers.0.mlp.experts.3.up_proj. A config may know it by
  // the `alias` that it has in the model instead. Thread-safe.
  [[nodiscard]] Scheme scheme(std::string_view name, std::string_view alias = {}) const;
};

// `config` is a config.json, its `quantization_config` alone, or ModelOpt's hf_quant_config.json. Throws where a
// member has the wrong type.
Quantisation read_quantisation(const Json& config);

}  // namespace fp4jit
