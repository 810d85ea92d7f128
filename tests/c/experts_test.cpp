// Grouped products, gated epilogues and layers through the C interface, against the host reference.
#include <algorithm>
#include <string>
#include <tuple>

#include "calls.hpp"
#include "db/database.hpp"
#include "dispatch/dispatcher.hpp"
#include "kernel/grouped_workload.hpp"
#include "os/files.hpp"
#include "support/temporary_folder.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

constexpr MoeProblem kLayer{.tokens = 5, .hidden = 128, .intermediate = 64, .experts = 4, .topk = 2};

Device& device_of(const OwnedHandle& handle) { return Internals::dispatcher(*handle).device(); }

std::vector<float> factors(Random& random, std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(0.5 + random.fraction());
  return values;
}

// With a bias, a factor for each expert, and a limit that bites.
GroupedOperands full_operands(const Problem& problem, const Target& target, DType bias_dtype, std::uint64_t seed) {
  GroupedOperands operands = random_grouped_operands(problem, target, seed);
  Random random(seed);
  operands.bias_dtype = bias_dtype;
  operands.bias = random_normal_values(random, bias_dtype, std::max<std::int64_t>(problem.experts, 1) * problem.n);
  operands.expert_alpha = factors(random, problem.experts * (is_gated(problem.activation) ? 2 : 1));
  operands.alpha *= 0.75F;
  if (problem.activation != Activation::none) operands.limit = 1.5F;
  return operands;
}

double in_c(float limit) { return limit == Arguments{}.limit ? 0 : limit; }

fp4jit_moe_problem in_c(const MoeProblem& layer) {
  return {sizeof(fp4jit_moe_problem),
          c_name(layer.op),
          layer.tokens,
          layer.hidden,
          layer.intermediate,
          layer.experts,
          layer.topk,
          c_name(layer.dtype),
          c_name(layer.activation),
          c_name(layer.gate_layout),
          c_name(layer.w13_layout),
          c_name(layer.w13_scale_layout),
          c_name(layer.w2_layout),
          c_name(layer.w2_scale_layout),
          c_name(layer.rule),
          c_name(layer.accumulate)};
}

fp4jit_moe_arguments in_c(const MoeArguments& given) {
  fp4jit_moe_arguments to = FP4JIT_MOE_ARGUMENTS_INIT;
  const auto weights = [](const ExpertWeights& w) {
    return std::tuple(w.codes, w.scales, w.bias, c_name(w.bias_dtype), w.global, w.alpha);
  };
  std::tie(to.w13, to.w13_scale, to.w13_bias, to.w13_bias_dtype, to.w13_global, to.w13_alpha) = weights(given.w13);
  std::tie(to.w2, to.w2_scale, to.w2_bias, to.w2_bias_dtype, to.w2_global, to.w2_alpha) = weights(given.w2);
  to.x = given.x;
  to.y = given.y;
  to.topk_ids = given.topk_ids;
  to.topk_weights = given.topk_weights;
  to.int64_ids = given.int64_ids ? 1 : 0;
  to.weight_on_input = given.weight_on_input ? 1 : 0;
  to.expert_map = given.expert_map;
  to.global_experts = given.global_experts;
  to.x_global = given.x_global;
  to.mid_global = given.mid_global;
  to.limit = in_c(given.limit);
  to.workspace = given.workspace;
  to.workspace_bytes = given.workspace_bytes;
  return to;
}

LayerWorkload plain_workload(const OwnedHandle& handle, const MoeProblem& layer) {
  Device& device = device_of(handle);
  const auto [up, down] = products_of(layer);
  return {device, random_grouped_operands(up, device.info().target, 1),
          random_grouped_operands(down, device.info().target, 2)};
}

void check_call(const OwnedHandle& handle, const MoeProblem& layer, LayerWorkload& workload,
                const fp4jit_moe_arguments& arguments) {
  const fp4jit_moe_problem problem = in_c(layer);
  workload.poison(nullptr);
  succeeds(fp4jit_moe(handle.get(), &problem, &arguments, nullptr));
  CHECK(workload.check(nullptr).value_or("right") == "right");
}

void check_call(const OwnedHandle& handle, const MoeProblem& layer) {
  LayerWorkload workload = plain_workload(handle, layer);
  check_call(handle, layer, workload, in_c(workload.arguments()));
}

std::string origin_of(const OwnedHandle& handle, const MoeProblem& layer) {
  const fp4jit_moe_problem problem = in_c(layer);
  const char* origin = nullptr;
  succeeds(fp4jit_explain_moe(handle.get(), &problem, nullptr, &origin, nullptr));
  return origin;
}

TEST_CASE("Grouped and activated products give the reference's") {
  const Problem problem = GENERATE(
      Problem{.m = 5, .n = 64, .k = 128, .activation = Activation::gpt_oss, .gate_layout = GateLayout::interleaved},
      Problem{.op = Op::mxfp4_w4a16, .m = 21, .n = 48, .k = 128, .grouping = Grouping::offsets, .experts = 3},
      Problem{.m = 6, .n = 64, .k = 128, .activation = Activation::silu, .grouping = Grouping::masked, .experts = 4});
  const OwnedHandle handle = open();
  GroupedOperands operands = full_operands(problem, device_of(handle).info().target, DType::fp32, 1);
  Random random(2);
  operands.column_alpha = factors(random, std::max<std::int64_t>(problem.experts, 1) * problem.n);
  GroupedWorkload workload(device_of(handle), operands);

  const Arguments given = workload.arguments();
  fp4jit_arguments to = FP4JIT_ARGUMENTS_INIT;
  std::tie(to.a, to.b, to.b_scale, to.c, to.bias, to.alpha) =
      std::tie(given.a, given.b, given.b_scale, given.c, given.bias, given.alpha);
  to.column_alpha = given.column_alpha;
  to.limit = in_c(given.limit);
  to.groups = given.groups;
  to.expert_alpha = given.expert_alpha;
  const fp4jit_problem wanted = test::in_c(problem);
  workload.poison(nullptr);
  succeeds(fp4jit_gemm(handle.get(), &wanted, &to, nullptr));
  CHECK(workload.check(nullptr).value_or("right") == "right");

  to.limit = -1;
  CHECK_THAT(refusal(fp4jit_gemm(handle.get(), &wanted, &to, nullptr)), Contains("limit"));
}

TEST_CASE("A layer with every optional operand gives the reference's") {
  MoeProblem layer = kLayer;
  const bool nvfp4 = GENERATE(false, true);
  if (nvfp4) {
    layer.op = Op::nvfp4;
    layer.dtype = DType::fp16;
    layer.activation = Activation::relu2;
    layer.w2_layout = Layout::aiter;
    layer.w2_scale_layout = Layout::blocked;
  } else {
    layer.activation = Activation::gpt_oss;
    layer.gate_layout = GateLayout::interleaved16;
    layer.w13_layout = Layout::aiter;
    layer.w13_scale_layout = Layout::aiter_stacked;
    layer.rule = Rule::rceil;
  }
  const OwnedHandle handle = open();
  const Target& target = device_of(handle).info().target;
  GroupedOperands up = full_operands(products_of(layer).up, target, DType::bf16, 1);
  up.ids = {0, 1, 2, 3, 4, 5, -1, 2, 4, 4};
  up.expert_map = {3, -1, 0, 1, 2, -1};
  up.int64_ids = nvfp4;
  up.weight_on_input = !nvfp4;
  Bytes slot_weights(2 * up.ids.size());
  for (std::int64_t slot = 0; slot < std::ssize(up.ids); ++slot) {
    store_value(DType::fp16, slot_weights.data(), slot, up.slot_weights[slot]);
    up.slot_weights[slot] = load_value(DType::fp16, slot_weights.data(), slot);
  }
  LayerWorkload workload(device_of(handle), up, full_operands(products_of(layer).down, target, DType::fp16, 2));

  const DeviceBytes in_16_bits(handle, slot_weights);
  fp4jit_moe_arguments arguments = in_c(workload.arguments());
  arguments.topk_weights = in_16_bits.data();
  arguments.topk_weights_dtype = "fp16";
  check_call(handle, layer, workload, arguments);
}

TEST_CASE("A layer's defaults are those of C++, and a warm one needs no workspace") {
  const OwnedHandle handle = open();
  fp4jit_moe_problem problem = FP4JIT_MOE_PROBLEM_INIT;
  std::tie(problem.tokens, problem.hidden, problem.intermediate, problem.experts, problem.topk) =
      std::tie(kLayer.tokens, kLayer.hidden, kLayer.intermediate, kLayer.experts, kLayer.topk);
  succeeds(fp4jit_warm_up_moe(handle.get(), &problem, problem.tokens, nullptr));
  CHECK_THAT(refusal(fp4jit_warm_up_moe(handle.get(), &problem, problem.tokens + 1, nullptr)), Contains("warm-up"));

  LayerWorkload workload = plain_workload(handle, kLayer);
  fp4jit_moe_arguments arguments = in_c(workload.arguments());
  arguments.w13_bias_dtype = arguments.w2_bias_dtype = nullptr;
  succeeds(fp4jit_moe_workspace_bytes(handle.get(), &problem, &arguments.workspace_bytes));
  check_call(handle, kLayer, workload, arguments);
  --arguments.workspace_bytes;
  CHECK_THAT(refusal(fp4jit_moe(handle.get(), &problem, &arguments, nullptr)), Contains("workspace"));

  Bytes checked(bytes_of(kLayer.dtype, kLayer.tokens * kLayer.hidden));
  device_of(handle).download(checked.data(), arguments.y, checked.size());
  const DeviceBytes y(handle, Bytes(checked.size(), kOutputPoison));
  arguments.y = y.data();
  arguments.workspace = nullptr;
  arguments.workspace_bytes = 0;
  succeeds(fp4jit_moe(handle.get(), &problem, &arguments, nullptr));
  CHECK(y.download() == checked);
}

TEST_CASE("A layer's bad input is refused by name") {
  const OwnedHandle handle = open();
  const LayerWorkload workload = plain_workload(handle, kLayer);
  const fp4jit_moe_problem problem = in_c(kLayer);
  using Given = fp4jit_moe_arguments;
  const auto [member, name] = GENERATE(table<std::int64_t Given::*, std::string>({
      {&Given::x_row_stride, " x"},
      {&Given::y_row_stride, " y"},
      {&Given::w13_row_stride, "w13.codes"},
      {&Given::w13_batch_stride, "w13.codes"},
      {&Given::w2_row_stride, "w2.codes"},
      {&Given::w2_batch_stride, "w2.codes"},
      {&Given::w13_scale_batch_stride, "scale batch stride of w13"},
      {&Given::w2_scale_batch_stride, "scale batch stride of w2"},
      {&Given::int64_ids, "int64_ids"},
      {&Given::weight_on_input, "weight_on_input"},
      {&Given::global_experts, "global_experts"},
      {nullptr, "arguments->struct_size"},
  }));
  Given arguments = in_c(workload.arguments());
  if (member != nullptr) {
    arguments.*member = -7;
  } else {
    arguments.struct_size -= 8;
  }
  CHECK_THAT(refusal(fp4jit_moe(handle.get(), &problem, &arguments, nullptr)), Contains(name));
}

TEST_CASE("A layer without tokens succeeds, and one without a problem does not") {
  const OwnedHandle handle = open();
  fp4jit_moe_problem problem = in_c(kLayer);
  problem.tokens = 0;
  const fp4jit_moe_arguments arguments = FP4JIT_MOE_ARGUMENTS_INIT;
  succeeds(fp4jit_moe(handle.get(), &problem, &arguments, nullptr));
  CHECK_THAT(refusal(fp4jit_moe(handle.get(), nullptr, &arguments, nullptr)), Contains("problem is null"));
  CHECK_THAT(refusal(fp4jit_moe_workspace_bytes(handle.get(), &problem, nullptr)), Contains("bytes is null"));
  problem.activation = "swish";
  CHECK_THAT(refusal(fp4jit_moe(handle.get(), &problem, &arguments, nullptr)), Contains("swish") && Contains("silu"));
  problem.struct_size = offsetof(fp4jit_moe_problem, rule);
  CHECK_THAT(refusal(fp4jit_moe(handle.get(), &problem, &arguments, nullptr)), Contains("problem->struct_size"));
}

TEST_CASE("A tuned layer takes its winners") {
  const OwnedHandle handle = open();
  const TemporaryFolder folder;
  const std::string database = folder / "mine.json";
  const fp4jit_moe_problem problem = in_c(kLayer);
  const fp4jit_tuning_options options{sizeof options, 0.01, database.c_str(), nullptr};
  CHECK(origin_of(handle, kLayer) == "heuristic");
  fp4jit_tuned tuned = FP4JIT_TUNED_INIT;
  succeeds(fp4jit_tune_moe(handle.get(), &problem, &options, &tuned));
  CHECK(tuned.database == database);
  CHECK(tuned.us > 0);

  const Database stored = Database::read(database);
  const auto winner = [&](const Problem& product) {
    const Entry* entry = stored.find(key_of(product, device_of(handle).info()));
    return entry == nullptr ? "none" : to_string(entry->config);
  };
  CHECK(tuned.config == winner(products_of(kLayer).up) + " + " + winner(products_of(kLayer).down));
  const char* config = nullptr;
  const char* reason = nullptr;
  succeeds(fp4jit_explain_moe(handle.get(), &problem, &config, nullptr, &reason));
  CHECK(config == std::string(tuned.config));
  CHECK_THAT(reason, Contains("moe-up") && Contains("moe-down"));
  CHECK(origin_of(handle, kLayer) == "exact");
  check_call(handle, kLayer);
}

TEST_CASE("A layer that is a miss is tuned by its first call") {
  const TemporaryFolder folder;
  const std::string database = folder / "mine.json";
  write_atomically(database, Database().text());
  const char* name = database.c_str();
  fp4jit_options options = FP4JIT_OPTIONS_INIT;
  options.databases = &name;
  options.database_count = 1;
  options.tune = 1;
  options.tune_seconds = 0.01;
  const OwnedHandle handle = open(options);
  CHECK(origin_of(handle, kLayer) == "heuristic");
  check_call(handle, kLayer);
  CHECK(origin_of(handle, kLayer) == "exact");
  CHECK(Database::read(database).entries().size() == 2);
}

}  // namespace
}  // namespace fp4jit::test
