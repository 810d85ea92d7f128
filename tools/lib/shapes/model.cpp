#include "lib/shapes/model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "lib/shapes/model_schemes.hpp"

namespace fp4jit {
namespace {

void check_ranks(const ModelOptions& options) {
  const std::int64_t tensor = options.tensor_parallel;
  const std::int64_t expert = options.expert_parallel;
  if (tensor < 1) reject("the tensor-parallel degree is {}; it must be at least 1", tensor);
  if (expert < 1) reject("--ep is {}; it must be at least 1", expert);
  if (options.engine == Engine::transformers && (tensor > 1 || expert > 1)) {
    reject("under transformers a model runs on one rank; leave --tp and --ep out, or use --engine vllm");
  }
  if (options.engine == Engine::none && expert > 1) reject("--ep needs --engine vllm");
  if (expert > 1 && expert % tensor != 0) {
    reject("--ep {} is no multiple of --tp {}; vLLM shares experts among all its tensor and data-parallel ranks",
           expert, tensor);
  }
}

// Each part as a product of its own.
std::vector<Weights> unfused(const std::vector<Weights>& fused) {
  std::vector<Weights> all;
  for (const Weights& weights : fused) {
    if (weights.is_routed || weights.parts.size() == 1) {
      all.push_back(weights);
      continue;
    }
    for (const Weights::Part& part : weights.parts) {
      Weights& single = all.emplace_back(weights);
      single.label = fmt::format("{}.{}", weights.module, part.name);
      single.parts = {part};
    }
  }
  return all;
}

class ModelReader {
 public:
  ModelReader(const ModelFiles& files, ModelConfig config, const ModelOptions& options, const GivenFields& flags)
      : files_(files), config_(std::move(config)), options_(options), flags_(flags) {}

  ModelShapes shapes() {
    const std::string name = config_.type();
    type_ = find_model_type(name);
    if (type_ == nullptr) {
      guess(name.empty() ? "it names no \"model_type\""
                         : fmt::format("the model type '{}' is not known", excerpt(name)));
    } else if (type_->dropped_by_vllm && options_.engine == Engine::vllm) {
      reject("the model type '{}' is not known under vLLM. {}", name, kAboutAnyModel);
    } else {
      config_.add_defaults(type_->defaults);
      weights_ = weights_of(config_, *type_, options_);
      if (type_->mixer == Mixer::unknown)
        note(fmt::format("of '{}', only the experts are known. {}", name, kAboutAnyModel));
    }
    if (options_.engine == Engine::none) {
      for (const Weights& weights : weights_) add(weights, {});
      note_other_ops();
    } else {
      add_for_engine();
    }
    return std::move(result_);
  }

 private:
  void note(std::string_view message) { result_.notes.push_back(fmt::format("{}: {}", files_.name, message)); }

  void guess(const std::string& cause) {
    if (options_.engine != Engine::none) reject("{}. {}", cause, kAboutAnyModel);
    type_ = &guessed_model_type();
    try {
      weights_ = weights_of(config_, *type_, options_);
    } catch (const Error& error) {
      reject("{}; also, {}. {}", error.what(), cause, kAboutAnyModel);
    }
    note(fmt::format("{}, so these shapes are a guess from its sizes. {}", cause, kAboutAnyModel));
  }

  [[nodiscard]] Quantisation quantisation() const {
    Quantisation own = read_quantisation(config_.root());
    const std::optional<std::string> beside = own.convention.empty() ? files_.read_modelopt() : std::nullopt;
    if (!beside) return own;
    const Json json = parse_python_json(*beside, kModelOptFile);
    try {
      own = read_quantisation(json);
      if (own.convention.empty()) reject("it has no \"quant_algo\"");
    } catch (const Error& error) {
      reject("{}: {}", kModelOptFile, error.what());
    }
    return own;
  }

  // Without an engine the quantisation decides nothing, so a fault in it refuses nothing.
  void note_other_ops() {
    const Op used = flags_.over({}).op;
    std::set<std::string> ops;
    std::set<std::string> others;
    try {
      const Quantisation asked = quantisation();
      const ModelSchemes schemes(asked, config_, *type_);
      for (const Weights& weights : unfused(weights_)) {
        for (const Scheme& scheme : schemes.of(weights)) {
          if (scheme.op) ops.insert(fmt::format("the op {}", name_of(*scheme.op)));
          if (!scheme.other.empty()) others.insert(scheme.other);
        }
      }
    } catch (const Error& error) {
      return note(fmt::format("its quantisation was not read: {}", error.what()));
    }
    if (ops.empty()) ops = others;
    ops.erase(fmt::format("the op {}", name_of(used)));
    if (ops.empty()) return;
    note(
        fmt::format("it asks for {}, and these shapes have the op {}; --engine vllm or transformers follows the config",
                    fmt::join(ops, " and "), name_of(used)));
  }

  DType activations_type() {
    if (const auto given = flags_.get(&Problem::a_dtype); given == DType::bf16 || given == DType::fp16) return *given;
    const std::string name = config_.dtype();
    const bool is_half = name.ends_with("float16") ? !name.ends_with("bfloat16") : name == "half" || name == "fp16";
    if (is_half && !(options_.engine == Engine::vllm && type_->vllm_refuses_float16)) return DType::fp16;
    if (!name.ends_with("bfloat16") && name != "bf16") {
      note(fmt::format("its \"dtype\" is {}, so the model is taken to run in bf16; else give --a-dtype fp16",
                       name.empty() ? "missing" : excerpt(name)));
    }
    return DType::bf16;
  }

  void add_for_engine() {
    if (options_.engine == Engine::transformers) weights_ = unfused(weights_);
    if (options_.expert_parallel > 1 && std::ranges::none_of(weights_, &Weights::is_routed)) {
      reject("it has no experts to share; leave --ep out");
    }
    if (options_.expert_parallel > options_.tensor_parallel) {
      note("--ep above --tp means data parallelism, under which the plugin leaves the experts to vLLM");
    }
    dtype_ = activations_type();
    if (config_.is_multimodal()) note("only the layers of its language model are given");
    const Quantisation asked = quantisation();
    for (const std::string& message : asked.notes) note(message);

    const ModelSchemes schemes(asked, config_, *type_);
    std::map<std::string, std::vector<std::string>> beyond_ops;  // labels, by cause
    bool has_op = false;
    bool has_weight_only = false;
    for (const Weights& weights : weights_) {
      for (const Scheme& scheme : schemes.of(weights)) {
        if (scheme.op && weights.blocks.empty() && options_.engine == Engine::vllm) {
          note(fmt::format("skipped {}, which the plugin leaves to vLLM", weights.label));
          continue;
        }
        if (scheme.op) add_quantised(weights, fields_as_loaded(scheme));
        has_weight_only = has_weight_only || scheme.op == Op::mxfp4_w4a16;
        if (!scheme.other.empty()) beyond_ops[scheme.other].push_back(weights.label);
        has_op = has_op || scheme.op;
      }
    }
    if (options_.fp8_activations && !has_weight_only) {
      note("--fp8-activations changes nothing, since no layer has MXFP4 weights with 16-bit activations");
    }
    std::vector<std::string> causes;
    causes.reserve(beyond_ops.size());
    for (const auto& [cause, labels] : beyond_ops) {
      causes.push_back(fmt::format("no op follows {}, in {}", cause, fmt::join(labels, ", ")));
    }
    if (has_op) {
      for (const std::string& cause : causes) note("skipped: " + cause);
    } else {
      add_unquantised(asked, causes);
    }
    if (result_.shapes.empty() && result_.layers.empty()) reject("no layer can be computed: {}", unknown_activation());
  }

  void add_unquantised(const Quantisation& asked, const std::vector<std::string>& causes) {
    const std::string cause = !causes.empty()            ? fmt::to_string(fmt::join(causes, "; "))
                              : asked.convention.empty() ? "it has no quantisation config"
                                                         : "its quantisation config leaves every layer alone";
    if (!asked.convention.empty() && !flags_.get(&Problem::op)) {
      reject("{}. Give --op to take its layers all the same", cause);
    }
    const bool swapped = options_.engine == Engine::transformers;
    const Op op = flags_.get(&Problem::op).value_or(swapped ? Op::mxfp4_w4a16 : Op::mxfp4);
    const bool experts_alone = type_->is_gpt_oss && !swapped;
    note(fmt::format("{}, so {} the op {}, which --op sets", cause,
                     experts_alone ? "its experts take" : "all its layers but lm_head and routers take", name_of(op)));
    for (const Weights& weights : weights_) {
      if (!weights.is_spared && (weights.is_routed || !experts_alone))
        add_quantised(weights, GivenFields().set(&Problem::op, op));
    }
  }

  [[nodiscard]] std::string unknown_activation() const {
    return fmt::format("fp4jit lacks the activation '{}' of its experts",
                       excerpt(config_.word(type_->gated ? "hidden_act" : "mlp_hidden_act")));
  }

  // As the loaders choose. A scheme's rule holds only for its own op.
  [[nodiscard]] GivenFields fields_as_loaded(Scheme scheme) const {
    if (options_.fp8_activations && scheme.op == Op::mxfp4_w4a16) scheme = {.op = Op::mxfp4_w4a8, .rule = Rule::token};
    const Op op = flags_.get(&Problem::op).value_or(scheme.op.value_or(Op::mxfp4));
    GivenFields fields;
    fields.set(&Problem::op, op);
    if (op != scheme.op) return fields;
    if (op == Op::mxfp4) fields.set(&Problem::accumulate, Accumulate::fast);
    return fields.set(&Problem::rule, scheme.rule);
  }

  void add_quantised(const Weights& weights, GivenFields fields) {
    const Op op = fields.over({}).op;
    fields.set(&Problem::a_dtype, dtype_).set(&Problem::out_dtype, dtype_);
    if (!weights.is_routed) return add(weights, fields);
    if (weights.activation == Activation::none && !flags_.get(&Problem::activation)) {
      return note("skipped: " + unknown_activation());
    }
    const std::int64_t ranks = options_.expert_parallel;
    if (weights.experts < ranks) reject("{} ranks cannot share its {} experts; change --ep", ranks, weights.experts);
    fields.set(&Problem::activation, weights.activation).set(&Problem::topk, weights.topk);
    Weights padded = weights;
    if (options_.engine == Engine::vllm) padded.k = round_up(weights.k, block_size(format_of(op)));
    // The first ranks take what is left over.
    for (const std::int64_t local : std::set{weights.experts / ranks, ceil_div(weights.experts, ranks)}) {
      add_batches(result_.layers, padded, weights.parts.back().n, fields.set(&Problem::experts, local));
    }
  }

  void add(const Weights& weights, const GivenFields& fields) {
    std::int64_t n = 0;
    for (const Weights::Part& part : weights.parts) n += part.n;
    add_batches(result_.shapes, weights, n, fields);
  }

  void add_batches(std::vector<Shape>& shapes, const Weights& weights, std::int64_t n,
                   const GivenFields& fields) const {
    const std::string origin = fmt::format("{}: {}", files_.name, weights.label);
    for (const std::int64_t m : options_.batch_sizes) {
      shapes.push_back({.m = m, .n = n, .k = weights.k, .fields = fields, .origin = origin});
    }
  }

  const ModelFiles& files_;
  ModelConfig config_;
  const ModelOptions& options_;
  const GivenFields& flags_;
  const ModelType* type_ = nullptr;
  std::vector<Weights> weights_;
  DType dtype_ = DType::bf16;
  ModelShapes result_;
};

}  // namespace

Engine parse_engine(std::string_view name) {
  const std::string word = lower_case(trim(name));
  if (word == "vllm") return Engine::vllm;
  if (word == "transformers") return Engine::transformers;
  reject("unknown engine '{}'; use vllm or transformers. {}", excerpt(name), kAboutAnyModel);
}

ModelShapes parse_model(ModelFiles files, const ModelOptions& options, const GivenFields& flags) {
  check_ranks(options);
  ModelConfig config(parse_python_json(std::move(files.config), files.name));
  try {
    return ModelReader(files, std::move(config), options, flags).shapes();
  } catch (const Error& error) {
    fail(ErrorCode::bad_file, "{}: {}", files.name, error.what());
  }
}

}  // namespace fp4jit
