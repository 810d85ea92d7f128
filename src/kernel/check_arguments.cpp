#include <cmath>
#include <cstdint>

#include "base/error.hpp"
#include "core/names.hpp"
#include "kernel/checker.hpp"
#include "kernel/kernel.hpp"
#include "kernel/strides.hpp"

namespace fp4jit {
namespace {

void check_groups(const Checker& check, const Problem& problem, std::int64_t m, const Arguments& arguments) {
  if (!is_grouped(problem)) {
    if (arguments.groups == nullptr && arguments.expert_alpha == nullptr) return;
    check.refuse("groups and expert_alpha count only under a grouping; leave them null");
  }
  check.pointer("groups", arguments.groups, sizeof(std::int32_t));
  check.optional_pointer("expert_alpha", arguments.expert_alpha, sizeof(float));
  if (problem.grouping != Grouping::masked || problem.experts == 1) return;
  const OperandStrides strides = resolve_strides(problem, m, arguments);
  const std::int64_t scale_bytes =
      m * (problem.a_dtype == DType::fp8 ? fp8_scale_bytes(rule_of(problem), problem.k)
                                         : scales_per_row(problem, a_format_of(problem.op)));
  const std::int64_t given = arguments.a_strides.scale_batch;
  if (strides.a.batch != m * strides.a.row || strides.c.batch != m * strides.c.row ||
      (arguments.a_scale != nullptr && given != kDense && given != scale_bytes)) {
    check.refuse("the masked groups of a, its scales and c must follow each other; leave their batch strides dense");
  }
}

void check_fp8_scales(const Checker& check, const Problem& problem, const void* scales, const Strides& strides) {
  if (is_mxfp8(problem.rule)) return check.scales("a", "a_scale", scales, strides, Format::mxfp4, Layout::plain);
  if (problem.rule == Rule::static_scale) {
    if (scales != nullptr) check.refuse("under the rule static an FP8 A has no a_scale; put its scale in alpha");
    return;
  }
  check.pointer("a_scale", scales, sizeof(float));
  check.stride("a", "scale batch", strides.scale_batch, problem.l, sizeof(float));
}

}  // namespace

// Flattened, since every warm call pays for it.
[[gnu::flatten]] void check_arguments(const Problem& problem, std::int64_t m, const Arguments& arguments) {
  if (m == 0) return;
  const Checker check(problem, m);
  if (is_routed(problem)) check.refuse("this is one of a layer's two products; call moe for the layer");
  const OperandStrides strides = resolve_strides(problem, m, arguments);

  const std::int64_t a_row_bytes = bytes_of(problem.a_dtype, problem.k);
  check.matrix("a", arguments.a, arguments.a_strides, strides.a, grouped_rows(problem, m), a_row_bytes,
               row_alignment(a_row_bytes));
  if (problem.a_dtype == DType::fp8) {
    check_fp8_scales(check, problem, arguments.a_scale, strides.a);
  } else if (problem.a_dtype == DType::fp4) {
    check.scales("a", "a_scale", arguments.a_scale, strides.a, a_format_of(problem.op), problem.a_scale_layout);
  } else if (arguments.a_scale != nullptr) {
    check.refuse("a_scale is given, but A is {}; leave it null, or set a_dtype to fp4 or fp8",
                 name_of(problem.a_dtype));
  }

  check.weights("b", "b_scale", "bias", arguments, strides.b);
  check.output(arguments.c, arguments.c_strides, strides.c);
  check.limit(arguments.limit);
  check_groups(check, problem, m, arguments);

  check.optional_pointer("column_alpha", arguments.column_alpha, sizeof(float));
  check.optional_pointer("alpha_device", arguments.alpha_device, sizeof(float));

  if (takes_global_scale(problem)) {
    check.optional_pointer("a_global_scale_device", arguments.a_global_scale_device, sizeof(float));
    if (!std::isnormal(arguments.a_global_scale) || arguments.a_global_scale < 0) {
      check.refuse("a_global_scale = {} must be a positive normal number", arguments.a_global_scale);
    }
  } else if (arguments.a_global_scale != 1.0F || arguments.a_global_scale_device != nullptr) {
    check.refuse(
        "a_global_scale counts only where A is quantised by nvfp4 or under the rule static; fold global scales into "
        "alpha");
  }
}

void check_workspace(const Problem& problem, std::int64_t m, const void* data, std::size_t bytes, std::size_t needed) {
  const Checker check(problem, m);
  if (data == nullptr || bytes < needed) {
    check.refuse("the workspace has {} bytes, and the call needs {}; ask {} for its workspace bytes, or pass none",
                 data == nullptr ? 0 : bytes, needed, is_routed(problem) ? "the layer" : "a plan");
  }
  check.pointer("workspace", data, kWorkspaceAlignment);
}

}  // namespace fp4jit
