// The independent properties behind a Problem's op, and the rules that every Problem obeys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/target.hpp"
#include "fp4jit/types.hpp"

namespace fp4jit {

// How A reaches the product.
enum class AEncoding {
  wide,       // 16 bits, used as it is
  quantised,  // 16 bits, quantised inside the call
  packed,     // FP4 or FP8 already
};

// Kernels index rows and K with 32 bits, and form byte offsets with 64.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxDepth = std::int64_t{1} << 22;
inline constexpr std::int64_t kMaxBatch = 65535;
inline constexpr std::int64_t kMaxExperts = 1024;
inline constexpr std::int64_t kMaxTopK = 16;
inline constexpr std::int64_t kMaxTokens = std::int64_t{1} << 20;

// The functions below name every enumerator, so that a new one fails to compile until it has its answer.

struct OpTraits {
  Format weight_format = Format::mxfp4;
  std::optional<Format> a_format;  // none where A is not FP4
  DType a_dtype = DType::bf16;     // to which A is quantised, if that is a scaled type
};

constexpr OpTraits traits_of(Op op) {
  switch (op) {
    case Op::mxfp4: return {Format::mxfp4, Format::mxfp4, DType::fp4};
    case Op::mxfp4_w4a16: return {Format::mxfp4, std::nullopt};
    case Op::nvfp4: return {Format::nvfp4, Format::nvfp4, DType::fp4};
    case Op::nvfp4_w4a16: return {Format::nvfp4, std::nullopt};
    case Op::mxfp4_w4a8: return {Format::mxfp4, std::nullopt, DType::fp8};
  }
  return {};
}

// Of the weights.
constexpr Format format_of(Op op) { return traits_of(op).weight_format; }

// Of A, where it is FP4 or becomes it.
constexpr Format a_format_of(Op op) { return traits_of(op).a_format.value_or(format_of(op)); }

// The FP4 format whose scales the rule chooses, if any.
constexpr std::optional<Format> format_of(Rule rule) {
  switch (rule) {
    case Rule::even:
    case Rule::floor:
    case Rule::rceil:
    case Rule::ceil: break;
    case Rule::modelopt:
    case Rule::vllm: return Format::nvfp4;
    case Rule::token:
    case Rule::static_scale: return std::nullopt;
  }
  return Format::mxfp4;
}

constexpr bool is_mxfp8(Rule rule) { return rule == Rule::rceil || rule == Rule::floor; }
constexpr bool is_for_fp8(Rule rule) { return is_mxfp8(rule) || rule == Rule::token || rule == Rule::static_scale; }

// Values per scale.
constexpr int block_size(Format format) {
  switch (format) {
    case Format::mxfp4: break;
    case Format::nvfp4: return 16;
  }
  return 32;
}

// Whether values of this type stand alone, as those of the output and the bias do. False for what is no enumerator.
constexpr bool is_unscaled(DType dtype) {
  switch (dtype) {
    case DType::bf16:
    case DType::fp16:
    case DType::fp32: return true;
    case DType::fp4:
    case DType::fp8: break;
  }
  return false;
}

// Bytes that `count` values take. FP4 counts are even.
constexpr std::int64_t bytes_of(DType dtype, std::int64_t count) {
  switch (dtype) {
    case DType::bf16:
    case DType::fp16: break;
    case DType::fp32: return 4 * count;
    case DType::fp4: return count / 2;
    case DType::fp8: return count;
  }
  return 2 * count;
}

constexpr AEncoding a_encoding_of(const Problem& problem) {
  if (is_unscaled(traits_of(problem.op).a_dtype)) return AEncoding::wide;
  return is_unscaled(problem.a_dtype) ? AEncoding::quantised : AEncoding::packed;
}

// The default stands for the op's own.
constexpr Rule rule_of(const Problem& problem) {
  return problem.op == Op::mxfp4_w4a8 && problem.rule == Problem{}.rule ? Rule::token : problem.rule;
}

// Whether the call quantises A under a scale of the caller's.
constexpr bool takes_global_scale(const Problem& problem) {
  return a_encoding_of(problem) == AEncoding::quantised &&
         (problem.op == Op::nvfp4 || (problem.op == Op::mxfp4_w4a8 && problem.rule == Rule::static_scale));
}

// Whether its error bound allows for FP8 tensor cores.
constexpr bool has_fp8_bound(const Problem& problem) {
  return problem.op == Op::mxfp4_w4a8 || problem.accumulate == Accumulate::fast;
}

// Of one row of FP8 values.
constexpr std::int64_t fp8_scale_bytes(Rule rule, std::int64_t k) {
  return is_mxfp8(rule) ? k / block_size(Format::mxfp4) : rule == Rule::token ? std::int64_t{sizeof(float)} : 0;
}

constexpr bool is_gated(Activation activation) {
  switch (activation) {
    case Activation::silu:
    case Activation::gpt_oss:
    case Activation::gelu: return true;
    case Activation::none:
    case Activation::relu2: break;
  }
  return false;
}

constexpr std::int64_t output_columns(const Problem& problem) {
  return is_gated(problem.activation) ? problem.n / 2 : problem.n;
}

// How many gate rows follow each other among `rows`, before as many up rows.
constexpr std::int64_t gate_run(GateLayout layout, std::int64_t rows) {
  switch (layout) {
    case GateLayout::halves: break;
    case GateLayout::interleaved: return 1;
    case GateLayout::interleaved16: return 16;
  }
  return rows / 2;
}

// The gate row of an output. Its up row is `run` rows on.
constexpr std::int64_t gate_row(std::int64_t output, std::int64_t run) { return output / run * 2 * run + output % run; }

constexpr bool is_grouped(const Problem& problem) { return problem.grouping != Grouping::none; }

// Whether it is one of a layer's two products, whose rows come from the ids of its tokens.
constexpr bool is_routed(const Problem& problem) {
  return problem.grouping == Grouping::moe_up || problem.grouping == Grouping::moe_down;
}

// With N = 1 and two FP4 operands the large one is A. Kernels stream their weights, so the operands trade places.
constexpr bool is_swapped(const Problem& problem) {
  return problem.n == 1 && problem.a_dtype == DType::fp4 && !is_grouped(problem);
}

inline Problem at_m(Problem problem, std::int64_t m) {
  problem.m = m;
  return problem;
}

// Throws unless the problem can be computed. `native` layouts must be resolved first.
void validate(const Problem& problem);

// Resets the fields that do not count and spells out the rule, so that equal work has an equal key.
Problem canonical(Problem problem);

// Replaces each `native` layout by the concrete one for these sizes, and for the chip if there is one.
Problem resolve_layouts(Problem problem, const Target* target = nullptr);

// "16x2112x7168", with "xL" for a batch.
std::string shape_text(const Problem& problem);

// The op as files name it. With a grouping, an activation or fast sums it has suffixes, as in "nvfp4/activated" and
// "mxfp4/moe-up/fast", so that a release without those fields passes the entry over.
std::string stored_op(const Problem& problem);

// The op of such a name. Once the other fields are known, check_stored_op() judges the suffix.
Op parse_stored_op(std::string_view text);
void check_stored_op(const Problem& problem, std::string_view text);

// "mxfp4 16x2112x7168"
std::string describe(const Problem& problem);

// What tells a problem from others of its op and shape, as in "bf16>bf16 aiter/aiter".
std::string fields_text(const Problem& problem);

}  // namespace fp4jit
