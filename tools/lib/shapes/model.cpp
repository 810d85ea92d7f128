#include "lib/shapes/model.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.hpp"

namespace fp4jit {
namespace {

// Far above any model's, and low enough that no product of two sums overflows.
constexpr std::int64_t kLargestSize = 1 << 24;

// No field of a configuration says that a feed-forward block has no gate.
constexpr std::array<std::string_view, 8> kUngatedTypes{"apertus",    "arcee",     "gpt_neox", "nemotron",
                                                        "nemotron_h", "persimmon", "phi",      "starcoder2"};

class Model {
 public:
  Model(const ModelConfig& config, std::int64_t ranks) : config_(config), ranks_(ranks), hidden_(need("hidden_size")) {}

  std::vector<LinearLayer> layers() {
    // gpt-oss keeps only its experts in FP4.
    if (config_.type != "gpt_oss") {
      if (find("kv_lora_rank") != 0) {
        add_latent_attention();
      } else {
        add_attention();
      }
    }
    add_feed_forwards();
    return layers_;
  }

 private:
  // 0 where the model has none.
  [[nodiscard]] std::int64_t find(const char* key) const {
    const std::int64_t value = config_.size(key).value_or(0);
    if (value < 0 || value > kLargestSize) reject("\"{}\" is {}, not from 0 to {}", key, value, kLargestSize);
    return value;
  }

  [[nodiscard]] std::int64_t need(const char* key) const {
    const std::int64_t value = find(key);
    if (value == 0) reject("it has no \"{}\"; give a Hugging Face config.json, or list the shapes with --shapes", key);
    return value;
  }

  [[nodiscard]] std::int64_t share(const char* key, std::int64_t value) const {
    if (value % ranks_ != 0) reject("\"{}\" is {}, which {} ranks cannot share; change --tp", key, value, ranks_);
    return value / ranks_;
  }

  [[nodiscard]] std::int64_t heads_per_rank() const {
    return share("num_attention_heads", need("num_attention_heads"));
  }

  void add_attention() {
    const std::int64_t all_heads = need("num_attention_heads");
    const std::int64_t head = find("head_dim") != 0 ? find("head_dim") : hidden_ / all_heads;
    const std::int64_t all_keys = find("num_key_value_heads") != 0 ? find("num_key_value_heads") : all_heads;
    // With more ranks than key heads, each rank holds a copy of one.
    const std::int64_t keys = all_keys < ranks_ ? 1 : share("num_key_value_heads", all_keys);
    layers_.push_back({"qkv", (heads_per_rank() + 2 * keys) * head, hidden_});
    layers_.push_back({"o", hidden_, heads_per_rank() * head});
  }

  void add_latent_attention() {
    const std::int64_t heads = heads_per_rank();
    const std::int64_t query_rank = find("q_lora_rank");
    const std::int64_t key_rank = need("kv_lora_rank");
    const std::int64_t rope = need("qk_rope_head_dim");
    const std::int64_t no_rope = need("qk_nope_head_dim");
    const std::int64_t value = need("v_head_dim");
    layers_.push_back({"qkv_a", query_rank + key_rank + rope, hidden_});
    layers_.push_back({"q_b", heads * (no_rope + rope), query_rank != 0 ? query_rank : hidden_});
    layers_.push_back({"kv_b", heads * (no_rope + value), key_rank});
    layers_.push_back({"o", hidden_, heads * value});
  }

  void add_feed_forward(const std::string& prefix, const char* key, std::int64_t copies = 1) {
    if (find(key) == 0) return;
    const std::int64_t width = share(key, find(key) * copies);
    const bool gated = std::ranges::count(kUngatedTypes, config_.type) == 0;
    layers_.push_back({prefix + (gated ? "gate_up" : "up"), gated ? 2 * width : width, hidden_});
    layers_.push_back({prefix + "down", hidden_, width});
  }

  void add_feed_forwards() {
    const bool has_experts = find("moe_intermediate_size") != 0;
    add_feed_forward("", "intermediate_size");
    add_feed_forward("dense ", "intermediate_size_mlp");
    add_feed_forward("expert ", "moe_intermediate_size");
    add_feed_forward("shared expert ", "shared_expert_intermediate_size");
    if (find("n_shared_experts") > 1) add_feed_forward("shared ", "moe_intermediate_size", find("n_shared_experts"));
    if (!has_experts && find("intermediate_size") == 0) reject("it has no \"intermediate_size\"");
  }

  const ModelConfig& config_;
  std::int64_t ranks_;
  std::int64_t hidden_;
  std::vector<LinearLayer> layers_;
};

}  // namespace

std::vector<LinearLayer> linear_layers(const ModelConfig& config, std::int64_t tensor_parallel) {
  if (tensor_parallel < 1) reject("the tensor-parallel degree is {}; it must be at least 1", tensor_parallel);
  return Model(config, tensor_parallel).layers();
}

}  // namespace fp4jit
