#include "lib/shapes/model_types.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>

namespace fp4jit {
namespace {

constexpr const char* kWidth = "intermediate_size";
constexpr const char* kExpertWidth = "moe_intermediate_size";
constexpr std::string_view kGateAndUp = "gate_proj up_proj";
constexpr std::string_view kHeadsOf128 = R"({"head_dim": 128})";

constexpr FeedForward kNone{};
constexpr FeedForward kFused{{"mlp", "gate_up_proj", "down_proj"}, kWidth};
constexpr FeedForward kNeoX{{"mlp", "dense_h_to_4h", "dense_4h_to_h"}, kWidth};
constexpr FeedForward kExperts{{"mlp.experts", kGateAndUp, "down_proj"}, kExpertWidth};
constexpr FeedForward kMixtralExperts{{"block_sparse_moe.experts", "w1 w3", "w2"}, kWidth};
constexpr FeedForward kDeepSeekShared{{"mlp.shared_experts", kGateAndUp, "down_proj"}, kExpertWidth};
constexpr FeedForward kQwenShared{{"mlp.shared_expert", kGateAndUp, "down_proj"}, "shared_expert_intermediate_size"};

// clang-format off
constexpr auto kModelTypes = std::to_array<ModelType>({
    {.types = "llama mistral qwen2 granite olmo olmo2 olmo3 exaone4 stablelm"},
    {.types = "cohere cohere2 smollm3", .defaults = R"({"tie_word_embeddings": true})"},
    {.types = "qwen3 ministral3 seed_oss", .defaults = kHeadsOf128},
    {.types = "gemma", .defaults = R"({"head_dim": 256, "tie_word_embeddings": true})"},
    {.types = "gemma2 gemma3 gemma3_text", .vllm_refuses_float16 = true,
     .defaults = R"({"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": true})"},
    {.types = "phi3", .attention = {"self_attn", "qkv_proj", "o_proj"}, .dense = kFused},
    {.types = "glm", .dense = kFused, .defaults = kHeadsOf128},
    {.types = "glm4", .dense = kFused, .vllm_refuses_float16 = true, .defaults = kHeadsOf128},

    {.types = "apertus arcee nemotron", .gated = false, .dense = {{"mlp", "up_proj", "down_proj"}, kWidth}},
    {.types = "starcoder2", .gated = false, .dense = {{"mlp", "c_fc", "c_proj"}, kWidth},
     .defaults = R"({"tie_word_embeddings": true})"},
    {.types = "phi", .attention = {"self_attn", "q_proj k_proj v_proj", "dense"}, .gated = false,
     .dense = {{"mlp", "fc1", "fc2"}, kWidth}},
    {.types = "persimmon", .attention = {"self_attn", "query_key_value", "dense"}, .gated = false, .dense = kNeoX,
     .dropped_by_vllm = true},
    {.types = "gpt_neox", .blocks = "gpt_neox.layers", .attention = {"attention", "query_key_value", "dense"},
     .gated = false, .dense = kNeoX},

    {.types = "mixtral", .dense = kNone, .experts = kMixtralExperts},
    {.types = "minimax_m2", .dense = kNone, .experts = kMixtralExperts, .defaults = kHeadsOf128},
    {.types = "olmoe", .dense = kNone, .experts = {kExperts.names, kWidth}},
    {.types = "gpt_oss", .dense = kNone, .experts = {{"mlp.experts", "gate_up_proj", "down_proj"}, kWidth},
     .is_gpt_oss = true, .defaults = R"({"head_dim": 64})"},
    {.types = "llama4 llama4_text", .dense = {{"feed_forward", kGateAndUp, "down_proj"}, "intermediate_size_mlp"},
     .experts = {{"feed_forward.experts", kGateAndUp, "down_proj"}, kWidth},
     .shared = {{"feed_forward.shared_expert", kGateAndUp, "down_proj"}, kWidth}, .shared_by_sequence = true,
     .defaults = kHeadsOf128},

    {.types = "qwen2_moe", .experts = kExperts, .shared = kQwenShared, .shared_gate = true},
    {.types = "qwen3_moe", .experts = kExperts, .shared = kQwenShared},
    {.types = "qwen3_next", .mixer = Mixer::delta_net, .experts = kExperts, .shared = kQwenShared,
     .shared_by_sequence = true, .shared_gate = true},
    {.types = "qwen3_5 qwen3_5_text", .mixer = Mixer::split_delta_net},
    {.types = "qwen3_5_moe qwen3_5_moe_text", .mixer = Mixer::split_delta_net, .dense = kNone, .experts = kExperts,
     .shared = kQwenShared, .shared_by_sequence = true, .shared_gate = true},

    {.types = "deepseek_v2", .experts = kExperts, .shared = kDeepSeekShared, .shared_by_sequence = true},
    {.types = "deepseek_v3 kimi_k2", .experts = kExperts, .shared = kDeepSeekShared, .shared_by_sequence = true,
     .defaults = R"({"first_k_dense_replace": 3})"},
    {.types = "glm4_moe glm4_moe_lite", .experts = kExperts, .shared = kDeepSeekShared,
     .defaults = R"({"first_k_dense_replace": 1})"},
    {.types = "deepseek_v4", .blocks = "layers", .mixer = Mixer::unknown, .dense = kNone,
     .experts = {{"ffn.experts", "w1 w3", "w2"}, kExpertWidth},
     .shared = {{"ffn.shared_experts", "w1 w3", "w2"}, kExpertWidth}},

    {.types = "nemotron_h", .blocks = "backbone.layers", .mixer = Mixer::mamba_or_another,
     .attention = {"mixer", "q_proj k_proj v_proj", "o_proj"}, .gated = false,
     .dense = {{"mixer", "up_proj", "down_proj"}, kWidth},
     .experts = {{"mixer.experts", "up_proj", "down_proj"}, kExpertWidth},
     .shared = {{"mixer.shared_experts", "up_proj", "down_proj"}, "moe_shared_expert_intermediate_size"},
     .shared_by_sequence = true},
});
// clang-format on

}  // namespace

const ModelType* find_model_type(std::string_view type) {
  if (type.find(' ') != std::string_view::npos) return nullptr;
  const std::string word = fmt::format(" {} ", type);
  const auto* found = std::ranges::find_if(kModelTypes, [&](const ModelType& row) {
    return fmt::format(" {} ", row.types).find(word) != std::string::npos;
  });
  return found == kModelTypes.end() ? nullptr : found;
}

const ModelType& guessed_model_type() {
  static constexpr ModelType kGuess{.experts = kExperts, .shared = kQwenShared};
  return kGuess;
}

}  // namespace fp4jit
