#include "kernel/grouped_call.hpp"

#include <algorithm>

#include "codegen/conversion.hpp"
#include "kernel/bind.hpp"
#include "kernel/kernel.hpp"

namespace fp4jit {
namespace {

constexpr std::int64_t kConvertingGroupsPerUnit = 8;

struct GroupedArguments : KernelArguments {
  ExpertArguments experts;
};
static_assert(sizeof(GroupedArguments) == sizeof(KernelArguments) + sizeof(ExpertArguments));

unsigned char* writable(const void* pointer) { return static_cast<unsigned char*>(const_cast<void*>(pointer)); }

// Whether common/given_rows.hip has work, where a program has no other conversion.
bool converts_given_rows(const Problem& problem, bool weight_on_input) {
  if (problem.grouping == Grouping::moe_down) return false;
  return a_encoding_of(problem) == AEncoding::quantised || weight_on_input;
}

std::int64_t rows_of_a(const Problem& problem, std::int64_t m, bool weight_on_input) {
  return problem.grouping == Grouping::moe_up && !weight_on_input ? m : grouped_rows(problem, m);
}

void bind_weights(const Problem& problem, const Arguments& arguments, GroupedArguments& bound) {
  const std::int64_t columns = scales_per_row(problem, format_of(problem.op));
  if (!is_stacked(problem.b_scale_layout)) {
    if (arguments.b_strides.scale_batch != kDense) return;
    bound.b_scale_batch_stride = scale_bytes(problem.b_scale_layout, problem.n, columns);
  } else if (problem.n % scale_tiling(problem.b_scale_layout).rows() == 0) {
    bound.b_scale_batch_stride = scale_bytes_read(problem.b_scale_layout, problem.n, columns);
  } else {
    bound.b_scale_batch_stride = 0;
    bound.experts.stacked_rows = static_cast<int>(problem.n);
  }
}

ExpertArguments bind_routing(const GroupedCall& call) {
  const Routing& routing = call.routing;
  return {.ids = call.arguments.groups,
          .expert_map = routing.expert_map,
          .slot_weights = writable(routing.weights),
          .expert_alpha = call.arguments.expert_alpha,
          .c_global_scale = routing.mid_global,
          .y = writable(routing.y),
          .y_row_stride = routing.y_row_stride,
          .wide_ids = routing.int64_ids ? 1 : 0,
          .global_experts = static_cast<int>(routing.global_experts),
          .slot_weight_dtype = static_cast<int>(routing.weights_dtype),
          .weighs_input = routing.weight_on_input ? 1 : 0,
          .is_listed = call.is_listed ? 1 : 0};
}

void bind_lists(const Problem& problem, std::int64_t m, int tile_rows, const GroupedCall& call,
                ExpertArguments& experts) {
  const bool sorts = !skips_sorting(problem, m);
  const auto list_of = [&](ListedTile* tiles, int rows) {
    return TileList{sorts ? tiles : nullptr, static_cast<int>(most_row_tiles(problem, m, rows)), rows};
  };
  experts.list = list_of(call.lists.tiles, tile_rows);
  if (!sorts) return;
  if (call.next_tile_rows != 0) experts.next_list = list_of(call.lists.next_tiles, call.next_tile_rows);
  experts.inputs_of_rows = call.lists.inputs_of_rows;
  experts.rows_of_slots = call.lists.rows_of_slots;
  if (call.is_listed) return;
  const std::int64_t turns = is_routed(problem) ? ceil_div(grouped_rows(problem, m), kListThreads) : 1;
  experts.listing_groups = static_cast<int>(std::min(turns, kMostListingGroups));
}

}  // namespace

Lists carve_lists(const Problem& problem, std::int64_t m, Carver& carver) {
  const std::int64_t rows = grouped_rows(problem, m);
  Lists lists{.tiles = carver.take<ListedTile>(rows)};
  if (!is_routed(problem)) return lists;
  lists.next_tiles = carver.take<ListedTile>(rows);
  lists.inputs_of_rows = carver.take<int>(rows);
  lists.rows_of_slots = carver.take<int>(rows);
  return lists;
}

std::int64_t taken_bytes(const Problem& problem, std::int64_t m, const Target& target, bool weight_on_input) {
  const bool any = converts_given_rows(problem, weight_on_input) ||
                   (has_fp8_bound(problem) && (target.features.wgmma || row_conversion(problem, target, false)));
  return any ? rows_of_a(problem, m, weight_on_input) * room_for_row(problem, target) : 0;
}

std::size_t carve_alone(const Problem& problem, std::int64_t m, const Target& target, void* workspace,
                        GroupedCall& call) {
  Carver carver(workspace);
  call.lists = carve_lists(problem, m, carver);
  if (const std::int64_t bytes = taken_bytes(problem, m, target, call.routing.weight_on_input))
    call.taken_a = carver.take(bytes);
  return carver.used();
}

void Kernel::launch_grouped(std::int64_t m, const GroupedCall& call, Stream stream) const {
  const Target& target = device_->info().target;
  const Arguments& arguments = call.arguments;
  GroupedArguments bound{bind(problem_, m, arguments), bind_routing(call)};
  bind_weights(problem_, arguments, bound);
  bind_lists(problem_, m, program_.rows_per_tile, call, bound.experts);

  const bool weight_on_input = call.routing.weight_on_input;
  const std::int64_t rows = rows_of_a(problem_, m, weight_on_input);
  if (problem_.grouping == Grouping::moe_down)
    take_a_from(writable(arguments.a), intermediate_rows(problem_, target).with_rows(rows), bound);
  const TakenRows a = program_.taken.value_or(ordinary_rows(problem_, target)).with_rows(rows);
  std::int64_t converting_groups = 0;
  if (program_.taken || (!program_.converts_rows && converts_given_rows(problem_, weight_on_input))) {
    bound.experts.conversion = take_a_from(call.taken_a, a, bound);
    const std::int64_t turns = program_.taken
                                   ? ceil_div(rows, program_.rows_converted_together)
                                   : ceil_div(rows * scales_per_row(problem_, format_of(problem_.op)), kListThreads);
    converting_groups = std::min(turns, kConvertingGroupsPerUnit * target.compute_units);
  }
  if (problem_.grouping == Grouping::moe_up) {
    const TakenRows c = intermediate_rows(problem_, target).with_rows(grouped_rows(problem_, m));
    bound.c_row_stride = c.row_bytes();
    bound.experts.c_scale = bound.c + c.scales_offset();
  }

  const TileCount count = program_.with_row_tiles(program_.sums_tokens ? m : bound.experts.list.length);
  const auto groups_of = [&](const Step& step) -> std::int64_t {
    switch (step.role) {
      case Role::converting:
      case Role::product: break;
      case Role::listing: return bound.experts.listing_groups + converting_groups;
      case Role::summing: return ceil_div(m * (problem_.n / kSumColumns), kSumThreads);
    }
    return step.groups.at(count);
  };
  launch_steps(
      std::as_bytes(std::span(&bound, 1)),
      {.data = bound.a, .columns = a.row_bytes() / 2, .rows = a.rows, .count = 1, .row_stride = bound.a_row_stride},
      groups_of, stream);
}

}  // namespace fp4jit
