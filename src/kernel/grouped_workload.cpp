#include "kernel/grouped_workload.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace fp4jit {
namespace {

// `bytes` in all, in which the first `period` of `contents` repeat.
Buffer repeated(Device& device, const Bytes& contents, std::size_t period, std::size_t bytes) {
  Buffer memory(device, bytes);
  // The simulator keeps a record for each byte of memory that has not been written in one piece.
  if (device.info().simulated) device.fill(memory.data(), 0, bytes, nullptr);
  device.upload(memory.data(), contents.data(), std::min(period, bytes));
  for (std::size_t done = period; done < bytes; done *= 2) {
    device.copy(memory.data() + done, memory.data(), std::min(done, bytes - done), nullptr);
  }
  device.synchronize(nullptr);
  return memory;
}

GroupedOperands on_routing_of(const GroupedOperands& up, GroupedOperands down) {
  down.ids = up.ids;
  down.int64_ids = up.int64_ids;
  down.expert_map = up.expert_map;
  down.slot_weights = up.slot_weights;
  down.weight_on_input = up.weight_on_input;
  down.inputs.a_global_scale = down.mid_global = up.mid_global;
  return down;
}

ExpertWeights weights_of(const Arguments& arguments) {
  return {.codes = arguments.b,
          .scales = arguments.b_scale,
          .bias = arguments.bias,
          .bias_dtype = arguments.bias_dtype,
          .global = arguments.expert_alpha,
          .alpha = arguments.alpha};
}

}  // namespace

GroupedWorkload::GroupedWorkload(Device& device, GroupedOperands operands, std::size_t rotation_bytes, int max_copies)
    : device_(device),
      operands_(std::move(operands)),
      judge_(device, operands_),
      c_(device, judge_.output_rows().bytes()) {
  const Problem& problem = operands_.problem;
  Bytes a = operands_.inputs.a;
  if (problem.grouping == Grouping::moe_down) {
    a.insert(a.end(), operands_.inputs.a_scale.begin(), operands_.inputs.a_scale.end());
    y_ = Buffer(device, bytes_of(problem.out_dtype, problem.m * problem.n));
  } else {
    arguments_.a_scale = upload(operands_.inputs.a_scale);
  }
  arguments_.a = upload(a);
  arguments_.c = c_.data();
  arguments_.bias = upload(operands_.bias);
  arguments_.bias_dtype = operands_.bias_dtype;
  arguments_.column_alpha = upload(operands_.column_alpha);
  arguments_.expert_alpha = upload(operands_.expert_alpha);
  arguments_.alpha = operands_.alpha;
  arguments_.limit = operands_.limit;
  if (takes_global_scale(problem)) {
    arguments_.alpha_device = arguments_.a_global_scale_device = upload(std::vector{operands_.inputs.a_global_scale});
    routing_.mid_global = upload(std::vector{operands_.mid_global});
  }
  upload_weights(rotation_bytes, max_copies);
  upload_routing();
}

template <typename Value>
const Value* GroupedWorkload::upload(const std::vector<Value>& values) {
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(values.data()), values.size() * sizeof(Value));
  return reinterpret_cast<const Value*>(inputs_.emplace_back(device_, bytes).data());
}

// A copy starts as many experts further as have rows, so the copies of a few tokens' experts take little memory.
void GroupedWorkload::upload_weights(std::size_t rotation_bytes, int max_copies) {
  const Fp4Tensor& weights = operands_.weights;
  const std::int64_t experts = std::max<std::int64_t>(operands_.problem.experts, 1);
  std::int64_t first_used = experts - 1;
  for (const GroupedRow& row : rows_with_experts(operands_)) first_used = std::min(first_used, row.expert);
  experts_between_copies_ = round_up(experts - first_used, weights.shape.l);
  const std::int64_t used_bytes = (experts - first_used) * code_matrix_bytes(weights.shape);
  copies_ = static_cast<int>(
      std::clamp<std::int64_t>(ceil_div(static_cast<std::int64_t>(rotation_bytes), used_bytes), 1, max_copies));

  Fp4Shape all = weights.shape;
  all.l = experts + (copies_ - 1) * experts_between_copies_;
  const std::size_t code_bytes = all.l * code_matrix_bytes(all);
  if (code_bytes + c_.size() > device_.info().memory_bytes) {
    reject("{}: the operands take {} MiB, and {} has {} MiB; use a smaller problem", describe(operands_.problem),
           (code_bytes + c_.size()) >> 20, device_.info().id, device_.info().memory_bytes >> 20);
  }
  arguments_.b = inputs_.emplace_back(repeated(device_, weights.codes, weights.codes.size(), code_bytes)).data();
  const std::size_t scale_period = scale_at(all, weights.shape.l, 0, 0);
  arguments_.b_scale =
      inputs_.emplace_back(repeated(device_, weights.scales, scale_period, input_scale_bytes(all))).data();
}

void GroupedWorkload::upload_routing() {
  const auto add = [&](const std::vector<std::int64_t>& ids) {
    groups_.push_back(operands_.int64_ids ? reinterpret_cast<const std::int32_t*>(upload(ids))
                                          : upload(std::vector<std::int32_t>(ids.begin(), ids.end())));
  };
  add(operands_.ids);
  std::ranges::for_each(operands_.other_ids, add);
  if (!is_routed(operands_.problem)) return;
  routing_.int64_ids = operands_.int64_ids;
  routing_.weights = upload(operands_.slot_weights);
  routing_.weight_on_input = operands_.weight_on_input;
  routing_.expert_map = upload(operands_.expert_map);
  routing_.global_experts = std::ssize(operands_.expert_map);
  routing_.y = y_.data();
  routing_.y_row_stride = bytes_of(operands_.problem.out_dtype, operands_.problem.n);
}

Arguments GroupedWorkload::arguments(int copy) const {
  const Fp4Shape& shape = operands_.weights.shape;
  const std::int64_t first = copy % copies_ * experts_between_copies_;
  Arguments arguments = arguments_;
  arguments.groups = groups_[copy % groups_.size()];
  arguments.b = static_cast<const std::byte*>(arguments.b) + first * code_matrix_bytes(shape);
  arguments.b_scale = static_cast<const std::byte*>(arguments.b_scale) + scale_at(shape, first, 0, 0);
  return arguments;
}

void GroupedWorkload::poison(Stream stream) const {
  for (const Buffer* output : {&c_, &y_}) {
    if (output->size() != 0) device_.fill(output->data(), kOutputPoison, output->size(), stream);
  }
}

std::optional<std::string> GroupedWorkload::check(Stream stream, double least_share) {
  device_.synchronize(stream);
  if (auto fault = judge_.check_product(c_.data(), least_share < 1)) return fault;
  return y_.size() == 0 || least_share < 1 ? std::nullopt : judge_.check_sum(c_.data(), y_.data());
}

LayerWorkload::LayerWorkload(Device& device, GroupedOperands up, GroupedOperands down, std::size_t rotation_bytes,
                             int max_copies)
    : device_(device),
      layer_{up.problem, down.problem},
      up_(device, std::move(up), rotation_bytes, max_copies),
      down_(device, on_routing_of(up_.operands(), std::move(down)), rotation_bytes, up_.copies()),
      workspace_(device, carve_layer(layer_, device.info().target, nullptr).bytes) {}

MoeArguments LayerWorkload::arguments(int copy) const {
  const Arguments up = up_.arguments(copy);
  const Routing& routing = down_.routing();
  return {.x = up.a,
          .y = routing.y,
          .topk_ids = up.groups,
          .topk_weights = routing.weights,
          .int64_ids = routing.int64_ids,
          .weight_on_input = routing.weight_on_input,
          .expert_map = routing.expert_map,
          .global_experts = routing.global_experts,
          .w13 = weights_of(up),
          .w2 = weights_of(down_.arguments(copy)),
          .limit = up.limit,
          .x_global = up.alpha_device,
          .mid_global = routing.mid_global,
          .workspace = workspace_.data(),
          .workspace_bytes = workspace_.size()};
}

void LayerWorkload::poison(Stream stream) const {
  down_.poison(stream);
  device_.fill(workspace_.data(), kOutputPoison, workspace_.size(), stream);
}

std::optional<std::string> LayerWorkload::check(Stream stream, double /*least_share*/) {
  device_.synchronize(stream);
  const LayerMemory memory = carve_layer(layer_, device_.info().target, workspace_.data());
  if (auto fault = up_.judge().check_product(memory.intermediate, false)) return "in the first product, " + *fault;

  GroupedOperands down = down_.operands();
  Operands& taken = down.inputs;
  taken.spread = Spread::outliers;
  device_.download(taken.a.data(), memory.intermediate, taken.a.size());
  if (!taken.a_scale.empty())
    device_.download(taken.a_scale.data(), memory.intermediate + taken.a.size(), taken.a_scale.size());
  GroupedJudge judge(device_, down);
  if (auto fault = judge.check_product(memory.outputs, false)) return "in the second product, " + *fault;
  return judge.check_sum(memory.outputs, down_.routing().y);
}

}  // namespace fp4jit
