#include "aiter_layer.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "base/error.hpp"
#include "core/grouped_reference.hpp"
#include "device/buffer.hpp"

namespace fp4jit::cli {
namespace {

// Nothing is sampled, so a larger layer would keep the host busy for many minutes.
constexpr double kMostMultiplications = 0x1p33;

struct LayerOperands {
  GroupedOperands up;
  GroupedOperands down;  // for its weights
};

// The kernels take no alpha, so it is x that keeps the gates within the activation's bend.
LayerOperands draw_operands(const MoeProblem& layer, const Target& target) {
  const auto [up, down] = products_of(layer);
  LayerOperands operands{random_grouped_operands(up, target, 1), random_grouped_operands(down, target, 2)};
  const float factor = std::exchange(operands.up.alpha, 1.0F);
  std::uint8_t* const x = operands.up.inputs.a.data();
  for (std::int64_t i = 0; i < layer.tokens * layer.hidden; ++i) {
    store_value(layer.dtype, x, i, factor * load_value(layer.dtype, x, i));
  }
  return operands;
}

// The outputs as the second product takes them, each after it has strayed outwards by so much of its error.
WideRow requantised(const std::vector<Bounded>& outputs, double stray, Rule rule) {
  std::vector<float> values;
  values.reserve(outputs.size());
  for (const auto& [value, error] : outputs)
    values.push_back(static_cast<float>(value + stray * std::copysign(error, value)));
  const Fp4Tensor fp4 = quantised({.format = Format::mxfp4, .rows = 1, .k = std::ssize(values)}, values.data(),
                                  {.dtype = DType::fp32, .rule = rule});
  WideRow row;
  widen_fp4(fp4.shape, fp4.codes, fp4.scales, 0, 0, row);
  return row;
}

// The intermediate never leaves the kernel, so the bound allows for each value that could round either way. A tile's
// share of an output is rounded to bf16, and so is the sum after each share, in any order.
std::vector<Bounded> reference_of(const MoeProblem& layer, const LayerOperands& operands, std::int64_t tile_columns) {
  const std::int64_t shares = layer.topk * layer.intermediate / tile_columns;
  const double rounding = 0x1p-8 * static_cast<double>(shares);
  const Fp4Tensor& w2 = operands.down.weights;
  std::vector<Bounded> y(layer.tokens * layer.hidden);
  WideRow weights;
  for (const GroupedRow& row : rows_with_experts(operands.up)) {
    const auto outputs = outputs_of(operands.up, input_of(operands.up, row), row.expert, 0, layer.intermediate);
    const WideRow taken = requantised(outputs, 0, layer.rule);
    const WideRow least = requantised(outputs, -1, layer.rule);
    const WideRow most = requantised(outputs, 1, layer.rule);
    const double factor = operands.up.slot_weights[row.slot];
    for (std::int64_t column = 0; column < layer.hidden; ++column) {
      widen_fp4(w2.shape, w2.codes, w2.scales, row.expert % w2.shape.l, column, weights);
      Bounded& output = y[row.slot / layer.topk * layer.hidden + column];
      for (std::int64_t first = 0; first < layer.intermediate; first += tile_columns) {
        double share = 0;
        double doubt = 0;
        for (std::int64_t i = first; i < first + tile_columns; ++i) {
          share += weights[i] * taken[i];
          doubt += std::abs(weights[i]) * (std::abs(least[i] - taken[i]) + std::abs(most[i] - taken[i]) +
                                           0x1p-24 * error_factor(tile_columns) * std::abs(taken[i]));
        }
        output.value += factor * share;
        output.error += factor * (doubt + rounding * (std::abs(share) + doubt));
      }
    }
  }
  return y;
}

std::optional<std::string> find_fault(const MoeProblem& layer, const Bytes& y, const std::vector<Bounded>& want) {
  std::int64_t wrong = 0;
  std::string first;
  for (std::int64_t i = 0; i < std::ssize(want); ++i) {
    const float got = load_value(layer.dtype, y.data(), i);
    if (std::abs(got - want[i].value) <= want[i].error || wrong++ != 0) continue;
    first = fmt::format("y[{},{}] is {}, not {:.5g} +- {:.2g}", i / layer.hidden, i % layer.hidden, got, want[i].value,
                        want[i].error);
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} of {} outputs are wrong: {}", wrong, want.size(), first);
}

// Every expert's matrix, where the experts have a few in turn.
Bytes for_all_experts(const Bytes& some, const Fp4Shape& shape, std::int64_t experts) {
  const std::size_t bytes = some.size() / shape.l * experts;
  Bytes all;
  all.reserve(bytes + some.size());
  while (all.size() < bytes) all.insert(all.end(), some.begin(), some.end());
  all.resize(bytes);
  return all;
}

Bytes run(Device& device, const AiterKernel& kernel, const MoeProblem& layer, const LayerOperands& operands) {
  const std::string code = kernel.read_code();
  const auto module = device.load(std::as_bytes(std::span(code)));
  std::deque<Buffer> inputs;
  const auto upload = [&]<typename Value>(const std::vector<Value>& values) {
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(values.data()), values.size() * sizeof(Value));
    return inputs.emplace_back(device, bytes).data();
  };
  const Fp4Tensor& w13 = operands.up.weights;
  const Fp4Tensor& w2 = operands.down.weights;
  const Fp4Tensor x = quantised_a(operands.up.inputs);
  const SortedSlots sorted = sort_slots(kernel, operands.up, x);
  const Buffer y(device, Bytes(bytes_of(layer.dtype, layer.tokens * layer.hidden)));
  const std::vector<std::byte> arguments =
      aiter_arguments(layer, {.y = y.data(),
                              .x = upload(x.codes),
                              .w13 = upload(for_all_experts(w13.codes, w13.shape, layer.experts)),
                              .id_count = upload(std::vector{static_cast<std::int32_t>(sorted.ids.size())}),
                              .w2 = upload(for_all_experts(w2.codes, w2.shape, layer.experts)),
                              .x_scales = upload(sorted.x_scales),
                              .w13_scales = upload(for_all_experts(w13.scales, w13.shape, layer.experts)),
                              .w2_scales = upload(for_all_experts(w2.scales, w2.shape, layer.experts)),
                              .ids = upload(sorted.ids),
                              .weights = upload(sorted.weights),
                              .experts = upload(sorted.experts)});
  device.launch({.function = module->function(kernel.symbol, 0),
                 .grid_x = static_cast<std::uint32_t>(layer.intermediate / kernel.tile_n),
                 .grid_y = static_cast<std::uint32_t>(sorted.experts.size()),
                 .threads = AiterKernel::kThreads,
                 .arguments = arguments},
                nullptr);
  return y.download();
}

}  // namespace

AiterLayerCheck::AiterLayerCheck(Device& device, const std::string& folder, const std::string& kernel)
    : device_(device), kernels_(chosen_kernels(device, find_aiter_expert_kernels(folder), folder, kernel)) {}

const AiterKernel& AiterLayerCheck::kernel_for(const MoeProblem& layer) const {
  const auto able = std::ranges::find_if(kernels_, [&](const AiterKernel& k) { return !objection_to(k, layer); });
  return able != kernels_.end() ? *able : *std::ranges::min_element(kernels_, {}, &AiterKernel::tile_n);
}

void AiterLayerCheck::require_supported(const MoeProblem& layer) const {
  if (layer.op != Op::mxfp4 || layer.dtype != DType::bf16 || layer.activation != Activation::silu) {
    reject("{}: aiter's kernels compute mxfp4 with bf16 and silu", describe(layer));
  }
  const AiterKernel& kernel = kernel_for(layer);
  if (const auto objection = objection_to(kernel, layer)) {
    reject("{}: for aiter's {}, {}", describe(layer), kernel.name, *objection);
  }
  const auto per_token = static_cast<double>(3 * layer.topk * layer.hidden * layer.intermediate);
  if (per_token * static_cast<double>(layer.tokens) > kMostMultiplications) {
    reject("{}: aiter's kernel is checked on every output, for which this layer can have {} tokens at most",
           describe(layer), std::floor(kMostMultiplications / per_token));
  }
}

AiterResult AiterLayerCheck::check(const MoeProblem& ours) const {
  const MoeProblem layer = aiter_layer(ours);
  const AiterKernel& kernel = kernel_for(layer);
  try {
    const LayerOperands operands = draw_operands(layer, device_.info().target);
    const Bytes y = run(device_, kernel, layer, operands);
    auto fault = find_fault(layer, y, reference_of(layer, operands, kernel.tile_n));
    return {kernel.name, fault ? Measurement{Outcome::wrong, 0, std::move(*fault)} : Measurement{}};
  } catch (const Error& error) {
    return {kernel.name, {Outcome::faulted, 0, error.what()}};
  }
}

}  // namespace fp4jit::cli
