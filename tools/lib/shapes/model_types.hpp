// What a config.json does not say about its model type: the names of its matrices, and which keys give their sizes.
#pragma once

#include <string_view>

namespace fp4jit {

// Names are a checkpoint's, from the block on. `inputs` lists those that vLLM fuses, separated by blanks; a single name
// holds them all.
struct Projections {
  std::string_view module;
  std::string_view inputs;
  std::string_view output;
};

struct FeedForward {
  Projections names{"mlp", "gate_proj up_proj", "down_proj"};
  const char* width = nullptr;  // its key; null where the type has no such part
};

enum class Mixer {
  attention,         // latent where the config has "kv_lora_rank"
  delta_net,         // gated attention in some blocks, and a gated delta net in the others
  split_delta_net,   // the same, with the net's inputs in four matrices for two
  mamba_or_another,  // a block is Mamba, attention, a feed-forward or experts, and no more
  unknown,
};

struct ModelType {
  std::string_view types;  // separated by blanks
  std::string_view blocks = "model.layers";
  Mixer mixer = Mixer::attention;
  Projections attention{"self_attn", "q_proj k_proj v_proj", "o_proj"};
  bool gated = true;
  FeedForward dense{.width = "intermediate_size"};
  FeedForward experts{};
  FeedForward shared{};               // where the config has "n_shared_experts", that many are one
  bool shared_by_sequence = false;    // under data parallelism vLLM shares out their tokens, and not their weights
  bool shared_gate = false;           // they have a router of one row
  bool is_gpt_oss = false;            // its own activation, and as published only its experts are FP4
  bool vllm_refuses_float16 = false;  // and takes bfloat16
  bool dropped_by_vllm = false;
  std::string_view defaults = "{}";  // of transformers, for members that published files leave out
};

// Null for one that is not known.
const ModelType* find_model_type(std::string_view type);

// For those: a Llama with every kind of feed-forward whose size the config has.
const ModelType& guessed_model_type();

}  // namespace fp4jit
