// Kinds of fault that have hurt the users of other mixture-of-experts kernels.
#include <algorithm>

#include "base/error.hpp"
#include "codegen/variants.hpp"
#include "grouped_cases.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Fault = std::optional<std::string>;
using Edit = std::function<void(GroupedOperands& up, GroupedOperands& down)>;

const std::string kNoFault;
constexpr std::int64_t kGiB = std::int64_t{1} << 30;

struct LayerOperands {
  GroupedOperands up;
  GroupedOperands down;

  explicit LayerOperands(const MoeProblem& problem)
      : up(random_grouped_operands(products_of(problem).up, target(), 1)),
        down(random_grouped_operands(products_of(problem).down, target(), 2)) {}
};

// With a variant of each family, for each edit.
void check_each_family(const MoeProblem& problem, const std::vector<Edit>& edits) {
  const Layer layer = products_of(problem);
  VariantSampler sampler(test_seed());
  const std::vector<Config> ups = sampler.one_per_family(layer.up);
  const std::vector<Config> downs = sampler.one_per_family(layer.down);
  std::vector<Job> jobs;
  for (std::size_t family = 0; family < ups.size(); ++family) {
    const Config& up = ups[family];
    const Config& down = downs[family % downs.size()];
    for (const Edit& edit : edits) {
      const auto check = [&] {
        LayerOperands operands(problem);
        edit(operands.up, operands.down);
        return check_layer(operands.up, operands.down, up, down);
      };
      jobs.push_back({fmt::format("{} {} + {}", describe(problem), to_string(up), to_string(down)),
                      {{layer.up, up}, {layer.down, down}},
                      check});
    }
  }
  check_jobs(jobs);
}

void spoil_expert(GroupedOperands& operands, std::int64_t expert) {
  Fp4Tensor& weights = operands.weights;
  REQUIRE(weights.shape.l >= operands.problem.experts);
  std::fill_n(weights.scales.begin() + scale_at(weights.shape, expert, 0, 0), scale_matrix_bytes(weights.shape),
              nan_scale(weights.shape.format));
}

Bytes download(const void* data, std::int64_t bytes) {
  Bytes contents(bytes);
  device().synchronize(nullptr);
  device().download(contents.data(), data, contents.size());
  return contents;
}

// Dense blocks on the device, moved apart. What lies between the first few holds NaN.
Buffer spread_out(const void* dense, std::int64_t count, std::int64_t bytes, std::int64_t stride) {
  Buffer memory(device(), (count - 1) * stride + bytes);
  device().fill(memory.data(), 0xFF, std::min<std::size_t>(memory.size(), 1 << 24), nullptr);
  for (std::int64_t i = 0; i < count; ++i) {
    device().copy(memory.data() + i * stride, static_cast<const std::byte*>(dense) + i * bytes, bytes, nullptr);
  }
  return memory;
}

struct Gaps {
  std::int64_t token_stride;
  std::int64_t w13_row_stride;
  std::int64_t expert_stride;  // of w13; where its rows have gaps, the experts follow each other
};

// The public call must give the bits that it gives for dense operands.
void check_strides(const MoeProblem& problem, const LayerOperands& operands, const Gaps& gaps) {
  LayerWorkload workload(device(), operands.up, operands.down);
  MoeArguments arguments = workload.arguments();
  workload.poison(nullptr);
  handle().moe(problem, arguments);
  REQUIRE(workload.check(nullptr).value_or(kNoFault) == kNoFault);
  const std::int64_t token_bytes = bytes_of(problem.dtype, problem.hidden);
  const Bytes dense = download(arguments.y, problem.tokens * token_bytes);

  workload.poison(nullptr);
  const std::int64_t rows = 2 * problem.intermediate;
  const Buffer x = spread_out(arguments.x, problem.tokens, token_bytes, gaps.token_stride);
  const Buffer y = spread_out(arguments.y, problem.tokens, token_bytes, gaps.token_stride);
  const std::int64_t row_bytes = problem.hidden / 2;
  const Buffer w13 = gaps.w13_row_stride == row_bytes
                         ? spread_out(arguments.w13.codes, problem.experts, rows * row_bytes, gaps.expert_stride)
                         : spread_out(arguments.w13.codes, problem.experts * rows, row_bytes, gaps.w13_row_stride);
  arguments.x = x.data();
  arguments.y = y.data();
  arguments.x_row_stride = arguments.y_row_stride = gaps.token_stride;
  arguments.w13.codes = w13.data();
  arguments.w13.strides = {.row = gaps.w13_row_stride, .batch = gaps.expert_stride};
  handle().moe(problem, arguments);
  for (std::int64_t token = 0; token < problem.tokens; ++token) {
    const Bytes row = download(y.data() + token * gaps.token_stride, token_bytes);
    CHECK(std::equal(row.begin(), row.end(), dense.begin() + token * token_bytes));
  }
}

TEST_CASE("An id of -1, or of another rank, indexes no local weights", "[faults][experts]") {
  std::vector<Edit> ranks(4);
  for (int rank = 0; rank < 4; ++rank) {
    ranks[rank] = [rank](GroupedOperands& up, GroupedOperands& down) {
      for (int id = 0; id < 16; ++id) up.expert_map.push_back(id / 4 == rank ? id % 4 : -1);
      // No id names a rank's last expert, to which -1 would wrap.
      up.ids = {0, 5, -1, 16, 10, 14, 16, -1, 1, 2, 4, 13, 8, 9, 6, 12};
      spoil_expert(up, 3);
      spoil_expert(down, 3);
    };
  }
  check_each_family({.tokens = 8, .hidden = 96, .intermediate = 64, .experts = 4, .topk = 2}, ranks);
}

TEST_CASE("Empty experts leave no output unwritten, and lend nobody their scales", "[faults][experts]") {
  const Edit some = [](GroupedOperands& up, GroupedOperands& down) {
    std::ranges::fill(up.ids, 3);
    up.ids[17] = 1;
    const float nan = std::numeric_limits<float>::quiet_NaN();
    up.expert_alpha = {nan, nan, 2, 3, nan, nan, 0.5F, 0.25F, nan, nan};
    down.expert_alpha = {nan, 5, nan, 7, nan};
    for (const int expert : {0, 2, 4}) {
      spoil_expert(up, expert);
      spoil_expert(down, expert);
    }
  };
  const Edit none = [](GroupedOperands& up, GroupedOperands& /*down*/) { std::ranges::fill(up.ids, -1); };
  check_each_family({Op::nvfp4, 34, 160, 96, 5, 1}, {some, none});
}

TEST_CASE("NaN in one token reaches no other", "[faults][experts]") {
  const Edit edit = [](GroupedOperands& up, GroupedOperands& /*down*/) {
    store_value(DType::bf16, up.inputs.a.data(), 3 * up.problem.k + 40, std::numeric_limits<float>::quiet_NaN());
    // A slot that adds nothing does not add its weight either.
    up.ids[11] = -1;
    up.slot_weights[11] = std::numeric_limits<float>::quiet_NaN();
  };
  for (const Op op : {Op::mxfp4, Op::mxfp4_w4a16}) check_each_family({op, 21, 96, 64, 4, 2}, {edit});
}

TEST_CASE("Every family keeps the limit and the order of gate and up", "[faults][experts]") {
  std::vector<Edit> limits;
  for (const float limit : {std::numeric_limits<float>::infinity(), 1.0F, 7.0F, 10.0F}) {
    limits.emplace_back([limit](GroupedOperands& up, GroupedOperands& /*down*/) {
      up.alpha *= 10;
      up.limit = limit;
    });
  }
  for (const GateLayout layout : {GateLayout::halves, GateLayout::interleaved, GateLayout::interleaved16}) {
    check_each_family({Op::mxfp4_w4a16, 21, 96, 64, 4, 2, DType::bf16, Activation::gpt_oss, layout}, limits);
  }
}

TEST_CASE("Padded and true sizes are not confused", "[faults][experts]") {
  const MoeProblem problem{Op::mxfp4_w4a16, 2, 2880, GENERATE(384, 576, 736), 2, 1};
  constexpr std::int64_t kPadded = 3072;
  check_strides(problem, LayerOperands(problem), {2 * kPadded, kPadded / 2, problem.intermediate * kPadded});
}

TEST_CASE("Offsets do not wrap when every token reaches one expert", "[faults][experts][offsets]") {
  if (device().info().memory_bytes < 24 * kGiB) skip("the device has less than 24 GiB");
  const MoeProblem problem{GENERATE(Op::mxfp4, Op::mxfp4_w4a16), 6, 96, 64, 2, 1};
  LayerOperands operands(problem);
  std::ranges::fill(operands.up.ids, 1);
  check_strides(problem, operands, {kGiB, problem.hidden / 2, 4 * kGiB + 16});
}

TEST_CASE("Many slots are sorted by several workgroups, in several turns each", "[faults][experts]") {
  const MoeProblem problem{Op::mxfp4_w4a16, 1100, 32, 32, 300, 16};
  const Layer layer = products_of(problem);
  LayerOperands operands(problem);
  for (std::size_t slot = 0; slot < operands.up.ids.size(); slot += 3) operands.up.ids[slot] = slot % 2 == 0 ? 7 : -1;
  const Fault fault = check_layer(operands.up, operands.down, heuristic_config(layer.up, target()),
                                  heuristic_config(layer.down, target()));
  CHECK(fault.value_or(kNoFault) == kNoFault);
}

TEST_CASE("The judge finds a wrong gate order, a lost limit and a wrong rule", "[experts]") {
  const MoeProblem problem{Op::mxfp4, 21, 96, 64, 4, 2};
  LayerOperands operands(problem);
  operands.up.limit = 1;
  LayerWorkload workload(device(), operands.up, operands.down);
  const auto fault_of = [&](const MoeProblem& called, const MoeArguments& arguments) {
    workload.poison(nullptr);
    handle().moe(called, arguments);
    return workload.check(nullptr);
  };
  MoeProblem reordered = problem;
  reordered.gate_layout = GateLayout::interleaved;
  MoeProblem floored = problem;
  floored.rule = Rule::floor;
  MoeArguments unlimited = workload.arguments();
  unlimited.limit = MoeArguments{}.limit;
  MoeArguments scaled = workload.arguments();
  scaled.w2.alpha = 1.02F;
  CHECK_FALSE(fault_of(problem, workload.arguments()).has_value());
  CHECK(fault_of(reordered, workload.arguments()).has_value());
  CHECK(fault_of(floored, workload.arguments()).has_value());
  CHECK(fault_of(problem, unlimited).has_value());
  CHECK(fault_of(problem, scaled).has_value());
}

}  // namespace
}  // namespace fp4jit::test
