#include "core/names.hpp"

#include <string>

#include "base/error.hpp"
#include "core/problem.hpp"
#include "fp4jit/fp4jit.hpp"

namespace fp4jit {
namespace {

// For each enumeration: what messages call it, and each value's name, which is empty for what is no enumerator.

constexpr std::string_view kind(Op /*any*/) { return "op"; }
constexpr std::string_view spelling(Op op) {
  switch (op) {
    case Op::mxfp4: return "mxfp4";
    case Op::mxfp4_w4a16: return "mxfp4-w4a16";
    case Op::nvfp4: return "nvfp4";
    case Op::nvfp4_w4a16: return "nvfp4-w4a16";
    case Op::mxfp4_w4a8: return "mxfp4-w4a8";
  }
  return {};
}

constexpr std::string_view kind(Format /*any*/) { return "format"; }
constexpr std::string_view spelling(Format format) {
  switch (format) {
    case Format::mxfp4: return "mxfp4";
    case Format::nvfp4: return "nvfp4";
  }
  return {};
}

constexpr std::string_view kind(DType /*any*/) { return "data type"; }
constexpr std::string_view spelling(DType dtype) {
  switch (dtype) {
    case DType::bf16: return "bf16";
    case DType::fp16: return "fp16";
    case DType::fp32: return "fp32";
    case DType::fp4: return "fp4";
    case DType::fp8: return "fp8";
  }
  return {};
}

constexpr std::string_view kind(Layout /*any*/) { return "layout"; }
constexpr std::string_view spelling(Layout layout) {
  switch (layout) {
    case Layout::plain: return "plain";
    case Layout::aiter: return "aiter";
    case Layout::blocked: return "blocked";
    case Layout::native: return "native";
    case Layout::sm90_v1: return "sm90-v1";
    case Layout::aiter_stacked: return "aiter-stacked";
  }
  return {};
}

constexpr std::string_view kind(Rule /*any*/) { return "rule"; }
constexpr std::string_view spelling(Rule rule) {
  switch (rule) {
    case Rule::even: return "even";
    case Rule::floor: return "floor";
    case Rule::rceil: return "rceil";
    case Rule::ceil: return "ceil";
    case Rule::modelopt: return "modelopt";
    case Rule::vllm: return "vllm";
    case Rule::token: return "token";
    case Rule::static_scale: return "static";
  }
  return {};
}

constexpr std::string_view kind(Accumulate /*any*/) { return "way to accumulate"; }
constexpr std::string_view spelling(Accumulate accumulate) {
  switch (accumulate) {
    case Accumulate::exact: return "exact";
    case Accumulate::fast: return "fast";
  }
  return {};
}

constexpr std::string_view kind(Activation /*any*/) { return "activation"; }
constexpr std::string_view spelling(Activation activation) {
  switch (activation) {
    case Activation::none: return "none";
    case Activation::silu: return "silu";
    case Activation::gpt_oss: return "gpt-oss";
    case Activation::gelu: return "gelu";
    case Activation::relu2: return "relu2";
  }
  return {};
}

constexpr std::string_view kind(GateLayout /*any*/) { return "gate layout"; }
constexpr std::string_view spelling(GateLayout layout) {
  switch (layout) {
    case GateLayout::halves: return "halves";
    case GateLayout::interleaved: return "interleaved";
    case GateLayout::interleaved16: return "interleaved16";
  }
  return {};
}

constexpr std::string_view kind(Grouping /*any*/) { return "grouping"; }
constexpr std::string_view spelling(Grouping grouping) {
  switch (grouping) {
    case Grouping::none: return "none";
    case Grouping::offsets: return "offsets";
    case Grouping::masked: return "masked";
    case Grouping::moe_up: return "moe-up";
    case Grouping::moe_down: return "moe-down";
  }
  return {};
}

constexpr std::string_view kind(Origin /*any*/) { return "origin"; }
constexpr std::string_view spelling(Origin origin) {
  switch (origin) {
    case Origin::exact: return "exact";
    case Origin::nearest: return "nearest";
    case Origin::heuristic: return "heuristic";
    case Origin::forced: return "forced";
  }
  return {};
}

constexpr std::string_view kind(AEncoding /*any*/) { return "encoding"; }
constexpr std::string_view spelling(AEncoding encoding) {
  switch (encoding) {
    case AEncoding::wide: return "wide";
    case AEncoding::quantised: return "quantised";
    case AEncoding::packed: return "packed";
  }
  return {};
}

// Enumerators are numbered from 0, without gaps.
template <typename Enum>
consteval int enumerator_count() {
  int count = 0;
  while (!spelling(static_cast<Enum>(count)).empty()) ++count;
  return count;
}

template <typename Enum>
std::string choices() {
  std::string list;
  for (int index = 0; index < enumerator_count<Enum>(); ++index) {
    list.append(index == 0 ? "" : ", ").append(spelling(static_cast<Enum>(index)));
  }
  return list;
}

}  // namespace

template <typename Enum>
std::string_view Names<Enum>::name(Enum value) {
  const std::string_view text = spelling(value);
  if (text.empty()) reject("{} is no {}; use one of {}", static_cast<int>(value), kind(value), choices<Enum>());
  return text;
}

template <typename Enum>
Enum Names<Enum>::parse(std::string_view text) {
  for (int index = 0; index < enumerator_count<Enum>(); ++index) {
    if (spelling(static_cast<Enum>(index)) == text) return static_cast<Enum>(index);
  }
  reject("unknown {} '{}'; use one of {}", kind(Enum{}), text, choices<Enum>());
}

template <typename Enum>
std::vector<Enum> Names<Enum>::all() {
  std::vector<Enum> values(enumerator_count<Enum>());
  for (int index = 0; index < enumerator_count<Enum>(); ++index) values[index] = static_cast<Enum>(index);
  return values;
}

template struct Names<AEncoding>;
template struct Names<Op>;
template struct Names<Format>;
template struct Names<DType>;
template struct Names<Layout>;
template struct Names<Rule>;
template struct Names<Accumulate>;
template struct Names<Activation>;
template struct Names<GateLayout>;
template struct Names<Grouping>;
template struct Names<Origin>;

}  // namespace fp4jit
