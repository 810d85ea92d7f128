#include "grouped_cases.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/generate.hpp"

namespace fp4jit::test {
namespace {

constexpr std::size_t kGuardBytes = 1024;

Kernel load_kernel(const Problem& problem, const Config& config) {
  return {device(), problem, config, *compiler()->compile(generate_source(problem, config, target()), target())};
}

Bytes download(const void* data, std::size_t bytes) {
  Bytes contents(bytes);
  device().synchronize(nullptr);
  device().download(contents.data(), data, bytes);
  return contents;
}

std::vector<float> random_factors(Random& random, std::int64_t count) {
  std::vector<float> factors(count);
  for (float& factor : factors) factor = static_cast<float>(0.5 + random.fraction());
  return factors;
}

// `used` says of each expert whether it may have rows.
std::int64_t draw_expert(Random& random, Traffic traffic, const std::vector<bool>& used) {
  const auto experts = static_cast<int>(used.size());
  const int expert = random.between(0, experts - 1);
  switch (traffic) {
    case Traffic::uniform: break;
    case Traffic::one_hot_expert: return random.one_in(8) ? expert : experts / 2;
    case Traffic::mostly_empty: return used[expert] ? expert : -1;
    case Traffic::all_skipped: return random.among<std::int64_t>({-1, experts});
    case Traffic::hostile:
      return random.among<std::int64_t>(
          {expert, expert, expert, 0, -1, experts, experts + 65536, INT32_MIN, INT32_MAX});
  }
  return expert;
}

}  // namespace

std::string_view name_of(Traffic traffic) {
  constexpr std::array kNames{"uniform", "one-hot-expert", "mostly-empty", "all-skipped", "hostile"};
  return kNames.at(static_cast<std::size_t>(traffic));
}

void draw_layouts(Random& random, Problem& problem, std::int64_t n_unit) {
  problem.b_layout = random.among({Layout::plain, Layout::plain, Layout::aiter});
  problem.b_scale_layout = random.among({Layout::plain, Layout::aiter, Layout::blocked});
  if (is_grouped(problem) && random.one_in(3)) problem.b_scale_layout = Layout::aiter_stacked;
  if (target().vendor == Vendor::nvidia && random.one_in(3))
    problem.b_layout = problem.b_scale_layout = Layout::sm90_v1;
  const bool tiled = problem.b_layout != Layout::plain || problem.b_scale_layout == Layout::aiter_stacked;
  problem.n = round_up(problem.n, std::lcm(n_unit, tiled ? 16 : 1));
  problem.k = round_up(problem.k, problem.b_layout == Layout::plain ? block_size(format_of(problem.op)) : 64);
}

void route(Random& random, Traffic traffic, GroupedOperands& operands) {
  const Problem& problem = operands.problem;
  if (!is_grouped(problem) || traffic == Traffic::uniform) return;
  std::vector<bool> used(problem.experts);
  for (auto&& is_used : used) is_used = random.one_in(4);
  if (is_routed(problem)) {
    for (std::int64_t& id : operands.ids) id = draw_expert(random, traffic, used);
    return;
  }
  std::ranges::fill(operands.ids, 0);
  for (std::int64_t row = 0; row < problem.m; ++row) {
    if (const auto expert = draw_expert(random, traffic, used); expert >= 0 && expert < problem.experts)
      ++operands.ids[expert];
  }
  if (problem.grouping == Grouping::offsets)
    std::partial_sum(operands.ids.begin(), operands.ids.end(), operands.ids.begin());
  if (traffic != Traffic::hostile) return;
  for (std::int64_t& number : operands.ids) {
    if (random.one_in(3)) number = random.among<std::int64_t>({number / 2, -1, INT32_MIN, problem.m + 1, INT32_MAX});
  }
}

void draw_extras(Random& random, GroupedOperands& operands) {
  const Problem& problem = operands.problem;
  const std::int64_t columns = std::max<std::int64_t>(problem.experts, 1) * problem.n;
  if (!random.one_in(3)) {
    operands.bias_dtype = random.among({DType::bf16, DType::fp16, DType::fp32});
    operands.bias = random_normal_values(random, operands.bias_dtype, columns);
  }
  if (!is_routed(problem) && random.one_in(2)) operands.column_alpha = random_factors(random, columns);
  if (is_grouped(problem) && !random.one_in(3)) {
    operands.expert_alpha = random_factors(random, problem.experts * (is_gated(problem.activation) ? 2 : 1));
  }
  if (problem.activation == Activation::none) return;
  operands.alpha *= 5;
  operands.limit = random.among({operands.limit, 1.0F, 7.0F, 10.0F});
}

void draw_routing_options(Random& random, GroupedOperands& operands) {
  const auto experts = static_cast<int>(operands.problem.experts);
  operands.weight_on_input = random.one_in(3);
  operands.int64_ids = random.one_in(2);
  if (random.one_in(2)) {
    for (int id = 0; id < experts + 3; ++id) operands.expert_map.push_back(random.between(-1, experts));
  }
  // Cut to 32 bits, this would be an expert.
  if (operands.int64_ids) operands.ids.front() = std::int64_t{1} << 32;
}

std::optional<std::string> check_product(GroupedOperands operands, const Config& config) {
  const Problem problem = operands.problem;
  const Kernel kernel = load_kernel(problem, config);
  GroupedWorkload workload(device(), std::move(operands));
  const Arguments arguments = workload.arguments();
  if (!is_routed(problem)) check_arguments(problem, problem.m, arguments);
  const std::size_t bytes = kernel.workspace_bytes(problem.m);
  const Buffer workspace(device(), bytes + kGuardBytes);
  const auto run = [&](std::uint8_t poison) {
    workload.poison(nullptr);
    device().fill(workspace.data(), poison, workspace.size(), nullptr);
    if (is_routed(problem)) {
      kernel.launch_alone(problem.m, {.arguments = arguments, .routing = workload.routing()}, workspace.data(),
                          nullptr);
    } else {
      kernel.launch(problem.m, arguments, {workspace.data()}, nullptr);
    }
    return download(arguments.c, workload.judge().output_rows().bytes());
  };
  const Bytes first = run(0xFF);
  if (auto fault = workload.check(nullptr)) return fault;
  if (download(workspace.data() + bytes, kGuardBytes) != Bytes(kGuardBytes, 0xFF))
    return "it wrote beyond its workspace";
  if (run(0x01) != first) return "a repeated run gives other bits";
  return std::nullopt;
}

std::optional<std::string> check_layer(GroupedOperands up, GroupedOperands down, const Config& up_config,
                                       const Config& down_config) {
  const Layer layer{up.problem, down.problem};
  const Kernel first = load_kernel(layer.up, up_config);
  const Kernel second = load_kernel(layer.down, down_config);
  LayerWorkload workload(device(), std::move(up), std::move(down));
  const MoeArguments arguments = workload.arguments();
  check_arguments(layer, arguments);
  const auto run = [&] {
    launch_layer(layer, first, second, arguments, carve_layer(layer, target(), arguments.workspace), nullptr);
    return download(arguments.y, bytes_of(layer.down.out_dtype, layer.down.m * layer.down.n));
  };
  workload.poison(nullptr);
  const Bytes y = run();
  if (auto fault = workload.check(nullptr)) return fault;
  workload.poison(nullptr);
  device().fill(arguments.workspace, 0xFF, arguments.workspace_bytes, nullptr);
  if (run() != y) return "a repeated run gives other bits";
  return std::nullopt;
}

}  // namespace fp4jit::test
