#include "kernel/kernel.hpp"

#include <algorithm>
#include <utility>

#include "codegen/conversion.hpp"
#include "codegen/generate.hpp"
#include "kernel/bind.hpp"

namespace fp4jit {
namespace {

void swap_operands(KernelArguments& bound) {
  std::swap(bound.a, bound.b);
  std::swap(bound.a_scale, bound.b_scale);
  std::swap(bound.a_row_stride, bound.b_row_stride);
  std::swap(bound.a_batch_stride, bound.b_batch_stride);
  std::swap(bound.a_scale_batch_stride, bound.b_scale_batch_stride);
}

}  // namespace

Kernel::Kernel(Device& device, const Problem& problem, const Config& config, std::span<const std::byte> code_object)
    : device_(&device),
      problem_(problem),
      config_(config),
      program_(program_of(problem, config, device.info().target)),
      uses_workspace_(program_.uses_workspace() || is_grouped(problem)),
      common_call_(problem),
      module_(device.load(code_object)) {
  for (const Step& step : program_.steps)
    functions_.push_back(module_->function(step.kernel, step.dynamic_shared_bytes));
}

[[gnu::flatten]] void Kernel::launch(std::int64_t m, const Arguments& arguments, const Workspace& workspace,
                                     Stream stream) const {
  if (m == 0) return;
  if (is_grouped(problem_)) [[unlikely]]
    return launch_alone(m, {.arguments = arguments}, workspace.data, stream);
  KernelArguments bound = bind(problem_, m, arguments);
  if (program_.swapped) swap_operands(bound);
  const TileCount count = program_.tiles_at(m);
  if (auto* scratch = static_cast<unsigned char*>(workspace.data); scratch != nullptr) {
    bound.counters = static_cast<unsigned int*>(workspace.counters != nullptr ? workspace.counters : workspace.data);
    program_.lay_out(count, problem_.l,
                     [&](std::size_t region, std::int64_t offset) { bound.regions[region] = scratch + offset; });
    if (program_.uses_counters() && !workspace.zeroed) device_->fill(bound.counters, 0, kCounterBytes, stream);
  }

  if (program_.taken) [[unlikely]]
    convert_a(*program_.taken, bound, stream);

  const TmaMatrices a{.data = bound.a,
                      .columns = program_.taken ? program_.taken->row_bytes() / 2 : problem_.k,
                      .rows = m,
                      .count = bound.a_batch_stride == 0 ? 1 : problem_.l,
                      .row_stride = bound.a_row_stride,
                      .stride = bound.a_batch_stride};
  launch_steps(std::as_bytes(std::span(&bound, 1)), a, [&](const Step& step) { return step.groups.at(count); }, stream);
}

void Kernel::convert_a(const TakenRows& row, KernelArguments& bound, Stream stream) const {
  const RowsArguments conversion =
      take_a_from(bound.regions[static_cast<int>(Region::prepared)], row.with_rows(problem_.l * bound.rows), bound);
  const Step& step = program_.steps.front();
  const std::uint32_t groups = converting_groups(bound.rows, program_.rows_converted_together);
  device_->launch({.function = functions_.front(),
                   .grid_x = groups,
                   .grid_y = static_cast<std::uint32_t>(problem_.l),
                   .threads = kConvertingThreads,
                   .dynamic_shared_bytes = spreading_bytes(step.dynamic_shared_bytes, groups * problem_.l,
                                                           device_->info().target.compute_units),
                   .dependent = step.dependent,
                   .arguments = std::as_bytes(std::span(&conversion, 1))},
                  stream);
}

void Kernel::launch_alone(std::int64_t m, GroupedCall call, void* workspace, Stream stream) const {
  carve_alone(problem_, m, device_->info().target, workspace, call);
  launch_grouped(m, call, stream);
}

std::size_t Kernel::grouped_workspace_bytes(std::int64_t m) const {
  GroupedCall call;
  return carve_alone(problem_, m, device_->info().target, nullptr, call);
}

}  // namespace fp4jit
