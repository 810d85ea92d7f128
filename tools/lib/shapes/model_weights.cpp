#include "lib/shapes/model_weights.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <sstream>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace fp4jit {
namespace {

constexpr std::int64_t kMostBlocks = 1024;
constexpr std::int64_t kUsualBlocks = 64;

// The blocks that hold each kind of module.
struct Schedule {
  Blocks attention, recurrent, dense, experts;
};

std::int64_t checked_blocks(std::int64_t count) {
  if (count < 1 || count > kMostBlocks) reject("it has {} blocks, not from 1 to {}", count, kMostBlocks);
  return count;
}

const char* experts_key(const ModelConfig& config) {
  for (const char* key : {"n_routed_experts", "num_experts"}) {
    if (config.has(key)) return key;
  }
  return "num_local_experts";
}

Schedule hybrid_schedule(const ModelConfig& config) {
  std::vector<std::string> kinds = config.words("layers_block_type");
  if (kinds.empty()) {
    std::string pattern = config.word("hybrid_override_pattern");
    if (pattern.empty()) {
      pattern =
          fmt::format("*-{}{}", config.has("mamba_num_heads") ? "m" : "", config.has("n_routed_experts") ? "e" : "");
    }
    checked_blocks(std::ssize(pattern));
    for (const char letter : pattern) kinds.emplace_back(1, letter);
  }
  Schedule schedule;
  for (std::int64_t block = 0; block < checked_blocks(std::ssize(kinds)); ++block) {
    const std::string& kind = kinds[block];
    if (kind == "*" || kind == "attention" || kind == "full_attention") {
      schedule.attention.push_back(block);
    } else if (kind == "m" || kind == "mamba" || kind == "linear_attention") {
      schedule.recurrent.push_back(block);
    } else if (kind == "-" || kind == "mlp") {
      schedule.dense.push_back(block);
    } else if (kind == "e" || kind == "moe") {
      schedule.experts.push_back(block);
    } else {
      reject("block {} is of the kind '{}', which is not known. {}", block, excerpt(kind), kAboutAnyModel);
    }
  }
  return schedule;
}

// Each family has keys of its own for this, and no two disagree.
bool has_experts(const ModelConfig& config, std::int64_t block, const std::set<std::int64_t>& dense_blocks) {
  const auto divides = [&](const char* key, std::int64_t number) {
    return config.size(key, 1) != 0 && number % config.size(key, 1) == 0;
  };
  return config.size(experts_key(config), 1) != 0 && !dense_blocks.contains(block) &&
         block >= config.size("first_k_dense_replace") && divides("moe_layer_freq", block) &&
         divides("decoder_sparse_step", block + 1) && divides("interleave_moe_layer_step", block + 1);
}

Schedule schedule_of(const ModelConfig& config, const ModelType& type) {
  if (&type == &guessed_model_type()) return {.attention = {0}, .dense = {0}, .experts = {0}};
  if (type.mixer == Mixer::mamba_or_another) return hybrid_schedule(config);
  const std::int64_t count = checked_blocks(config.size("num_hidden_layers", kUsualBlocks));
  const bool has_nets = type.mixer == Mixer::delta_net || type.mixer == Mixer::split_delta_net;
  const std::vector<std::string> kinds = has_nets ? config.words("layer_types") : std::vector<std::string>();
  if (!kinds.empty() && std::ssize(kinds) < count) reject("\"layer_types\" names {} of {} blocks", kinds.size(), count);
  const std::int64_t interval = has_nets ? std::max<std::int64_t>(config.size("full_attention_interval", 4), 1) : 1;
  const std::vector<std::int64_t> listed = config.sizes("mlp_only_layers");
  const std::set dense_blocks(listed.begin(), listed.end());

  Schedule schedule;
  for (std::int64_t block = 0; block < count; ++block) {
    const bool attends = kinds.empty() ? (block + 1) % interval == 0 : kinds[block] != "linear_attention";
    (attends ? schedule.attention : schedule.recurrent).push_back(block);
    const bool routes =
        type.dense.width == nullptr || (type.experts.width != nullptr && has_experts(config, block, dense_blocks));
    (routes ? schedule.experts : schedule.dense).push_back(block);
  }
  return schedule;
}

class Model {
 public:
  Model(const ModelConfig& config, const ModelType& type, const ModelOptions& options)
      : config_(config),
        type_(type),
        options_(options),
        ranks_(options.tensor_parallel),
        hidden_(config.need("hidden_size")),
        schedule_(schedule_of(config, type)) {}

  // In the order that releases have given them, on which --shard depends.
  std::vector<Weights> weights() {
    if (type_.mixer != Mixer::unknown && !schedule_.attention.empty() && (has_engine() || !type_.is_gpt_oss)) {
      if (config_.size("kv_lora_rank") != 0) {
        add_latent_attention();
      } else {
        add_attention();
      }
    }
    add_feed_forwards();
    if (!schedule_.recurrent.empty()) {
      if (type_.mixer == Mixer::mamba_or_another) {
        add_mamba();
      } else {
        add_delta_net();
      }
    }
    if (has_engine()) add_output_layer();
    return std::move(weights_);
  }

 private:
  [[nodiscard]] bool has_engine() const { return options_.engine != Engine::none; }

  [[nodiscard]] std::int64_t share(const char* key, std::int64_t copies = 1) const {
    const std::int64_t value = config_.need(key) * copies;
    if (value % ranks_ != 0) reject("\"{}\" is {}, which {} ranks cannot share; change --tp", key, value, ranks_);
    return value / ranks_;
  }

  // `names` has a word for each of `rows`, or one for all.
  Weights& add(std::string label, const Blocks& blocks, std::string_view module, std::string_view names,
               std::vector<std::int64_t> rows, std::int64_t k) {
    if (names.find(' ') == std::string_view::npos) rows = {std::reduce(rows.begin(), rows.end())};
    Weights weights{.label = std::move(label), .blocks = blocks, .module = std::string(module), .k = k};
    std::istringstream words{std::string(names)};
    for (const std::int64_t n : rows) words >> weights.parts.emplace_back("", n).name;
    return weights_.emplace_back(std::move(weights));
  }

  void add_attention() {
    const std::int64_t all_heads = config_.need("num_attention_heads");
    const std::int64_t head = config_.size("head_dim") != 0 ? config_.size("head_dim") : hidden_ / all_heads;
    const char* key = config_.size("num_key_value_heads") != 0 ? "num_key_value_heads" : "num_attention_heads";
    // With more ranks than key heads, each rank holds a copy of one.
    const std::int64_t keys = (config_.size(key) < ranks_ ? 1 : share(key)) * head;
    const std::int64_t queries = share("num_attention_heads") * head;
    const bool has_gates = type_.mixer == Mixer::delta_net || type_.mixer == Mixer::split_delta_net;
    const auto& [module, inputs, output] = type_.attention;
    add("qkv", schedule_.attention, module, inputs, {has_gates ? 2 * queries : queries, keys, keys}, hidden_);
    add("o", schedule_.attention, module, output, {hidden_}, queries);
  }

  void add_latent_attention() {
    const std::int64_t heads = share("num_attention_heads");
    const std::int64_t query_rank = config_.size("q_lora_rank");
    const std::int64_t key_rank = config_.need("kv_lora_rank");
    const std::int64_t rope = config_.need("qk_rope_head_dim");
    const std::int64_t no_rope = config_.need("qk_nope_head_dim");
    const std::int64_t value = config_.need("v_head_dim");
    const Blocks& blocks = schedule_.attention;
    const std::string_view module = type_.attention.module;
    const bool low_rank = query_rank != 0;
    add("qkv_a", blocks, module, low_rank ? "q_a_proj kv_a_proj_with_mqa" : "kv_a_proj_with_mqa",
        {query_rank, key_rank + rope}, hidden_);
    add("q_b", blocks, module, low_rank ? "q_b_proj" : "q_proj", {heads * (no_rope + rope)},
        low_rank ? query_rank : hidden_);
    add("kv_b", blocks, module, "kv_b_proj", {heads * (no_rope + value)}, key_rank);
    add("o", blocks, module, "o_proj", {hidden_}, heads * value);
  }

  void add_delta_net() {
    if (!has_engine() && !config_.has("linear_num_value_heads")) return;
    const std::int64_t heads = share("linear_num_value_heads");
    const std::int64_t keys = share("linear_num_key_heads") * config_.need("linear_key_head_dim");
    const std::int64_t values = heads * config_.need("linear_value_head_dim");
    const bool split = type_.mixer == Mixer::split_delta_net;
    const Blocks& blocks = schedule_.recurrent;
    add("delta net qkvz", blocks, "linear_attn", split ? "in_proj_qkv in_proj_z" : "in_proj_qkvz",
        {2 * keys + values, values}, hidden_);
    add("delta net ba", blocks, "linear_attn", split ? "in_proj_b in_proj_a" : "in_proj_ba", {heads, heads}, hidden_);
    add("delta net out", blocks, "linear_attn", "out_proj", {hidden_}, values);
  }

  void add_mamba() {
    if (!has_engine() && !config_.has("mamba_num_heads")) return;
    const std::int64_t heads = share("mamba_num_heads");
    const std::int64_t width = heads * config_.need("mamba_head_dim");
    const char* key = config_.has("mamba_n_groups") ? "mamba_n_groups" : "n_groups";
    const std::int64_t states = (config_.need(key) == 1 ? 1 : share(key)) * config_.need("ssm_state_size");
    add("Mamba in", schedule_.recurrent, "mixer", "in_proj", {2 * width + 2 * states + heads}, hidden_);
    add("Mamba out", schedule_.recurrent, "mixer", "out_proj", {hidden_}, width);
  }

  // Without an engine, a part whose size the config lacks is left out.
  [[nodiscard]] bool holds(const FeedForward& part, const Blocks& blocks) const {
    return part.width != nullptr && !blocks.empty() && (has_engine() || config_.size(part.width) != 0);
  }

  void add_pair(const std::string& prefix, const Blocks& blocks, const Projections& names, std::int64_t width,
                std::int64_t hidden) {
    std::vector<std::int64_t> rows(type_.gated ? 2 : 1, width);
    add(prefix + (type_.gated ? "gate_up" : "up"), blocks, names.module, names.inputs, std::move(rows), hidden);
    add(prefix + "down", blocks, names.module, names.output, {hidden}, width);
  }

  void add_dense(const FeedForward& part) {
    if (holds(part, schedule_.dense)) add_pair("", schedule_.dense, part.names, share(part.width), hidden_);
  }

  void add_feed_forwards() {
    const std::size_t before = weights_.size();
    const bool is_guess = &type_ == &guessed_model_type();
    const bool experts_first =
        type_.experts.width != nullptr && type_.experts.width == std::string_view("intermediate_size");
    if (!experts_first) add_dense(type_.dense);
    if (is_guess) add_dense({.width = "intermediate_size_mlp"});
    if (holds(type_.experts, schedule_.experts)) add_experts();
    if (experts_first) add_dense(type_.dense);
    add_shared_experts(type_.shared);
    if (is_guess && config_.size("n_shared_experts") > 1) add_shared_experts({type_.shared.names, type_.experts.width});
    if (weights_.size() == before && type_.mixer != Mixer::mamba_or_another) reject("it has no \"intermediate_size\"");
  }

  [[nodiscard]] Activation experts_activation() const {
    if (type_.is_gpt_oss) return Activation::gpt_oss;
    // vLLM's gated experts do not ask the config.
    if (type_.gated && options_.engine == Engine::vllm) return Activation::silu;
    const std::string name = config_.word(type_.gated ? "hidden_act" : "mlp_hidden_act");
    if (type_.gated && (name.empty() || name == "silu" || name == "swish")) return Activation::silu;
    if (type_.gated && name == "gelu") return Activation::gelu;
    return !type_.gated && (name.empty() || name == "relu2") ? Activation::relu2 : Activation::none;
  }

  void add_experts() {
    const auto& [names, key] = type_.experts;
    const Blocks& blocks = schedule_.experts;
    const std::int64_t latent = type_.mixer == Mixer::mamba_or_another ? config_.size("moe_latent_size") : 0;
    const std::int64_t hidden = latent != 0 ? latent : hidden_;
    const std::int64_t width = options_.expert_parallel > 1 ? config_.need(key) : share(key);
    add_pair("expert ", blocks, names, width, hidden);
    weights_.back().is_routed = weights_[weights_.size() - 2].is_routed = true;
    if (has_engine()) {
      const Weights::Part down = weights_.back().parts.front();
      weights_.pop_back();
      Weights& layer = weights_.back();
      layer.label = "experts";
      layer.parts.push_back(down);
      layer.k = width;
      layer.experts = config_.need(experts_key(config_));
      layer.topk = config_.need("num_experts_per_tok");
      layer.activation = experts_activation();
    }
    if (latent != 0) {
      add("latent in", blocks, "mixer", "fc1_latent_proj", {latent}, hidden_);
      add("latent out", blocks, "mixer", "fc2_latent_proj", {hidden_}, latent);
    }
  }

  void add_shared_experts(const FeedForward& part) {
    if (part.width == nullptr || schedule_.experts.empty() || config_.size(part.width) == 0) return;
    const bool counted = part.width != std::string_view("shared_expert_intermediate_size");
    const std::int64_t copies = counted ? config_.size("n_shared_experts", 1) : 1;
    if (copies == 0) return;
    const bool whole = type_.shared_by_sequence && options_.expert_parallel > ranks_;
    const std::int64_t width = whole ? config_.need(part.width) * copies : share(part.width, copies);
    add_pair("shared expert ", schedule_.experts, part.names, width, hidden_);
    if (type_.shared_gate && options_.engine == Engine::transformers) {
      add("shared expert's router", schedule_.experts, "mlp", "shared_expert_gate", {1}, hidden_).is_spared = true;
    }
  }

  void add_output_layer() {
    const std::int64_t words = config_.size("vocab_size");
    if (words == 0 || config_.flag("tie_word_embeddings")) return;
    add("lm_head", {}, "", "lm_head", {words}, hidden_).is_spared = true;
  }

  const ModelConfig& config_;
  const ModelType& type_;
  const ModelOptions& options_;
  std::int64_t ranks_;
  std::int64_t hidden_;
  Schedule schedule_;
  std::vector<Weights> weights_;
};

}  // namespace

std::vector<Weights> weights_of(const ModelConfig& config, const ModelType& type, const ModelOptions& options) {
  return Model(config, type, options).weights();
}

}  // namespace fp4jit
