// From a call's arguments to a kernel's.
#pragma once

#include "common/arguments.hip"
#include "core/taken_rows.hpp"
#include "kernel/strides.hpp"

namespace fp4jit {

// Kernels take the leading arguments as scalars, so the two structs must lie as that parameter list does.
static_assert(sizeof(KernelArguments) == sizeof(LeadingArguments) + sizeof(TrailingArguments));

inline KernelArguments bind(const Problem& problem, std::int64_t m, const Arguments& arguments) {
  const auto bytes = [](const void* pointer) { return static_cast<const unsigned char*>(pointer); };
  const OperandStrides strides = resolve_strides(problem, m, arguments);
  KernelArguments bound{};
  bound.rows = static_cast<int>(m);
  bound.batches = static_cast<int>(problem.l);
  bound.a = bytes(arguments.a);
  bound.a_scale = bytes(arguments.a_scale);
  bound.a_row_stride = strides.a.row;
  bound.a_batch_stride = strides.a.batch;
  bound.a_scale_batch_stride = strides.a.scale_batch;
  bound.b = bytes(arguments.b);
  bound.b_scale = bytes(arguments.b_scale);
  bound.b_row_stride = strides.b.row;
  bound.b_batch_stride = strides.b.batch;
  bound.b_scale_batch_stride = strides.b.scale_batch;
  bound.c = static_cast<unsigned char*>(arguments.c);
  bound.c_row_stride = strides.c.row;
  bound.c_batch_stride = strides.c.batch;
  bound.bias = bytes(arguments.bias);
  bound.bias_dtype = static_cast<int>(arguments.bias_dtype);
  bound.alpha = arguments.alpha;
  bound.alpha_device = arguments.alpha_device;
  bound.a_global_scale = arguments.a_global_scale;
  bound.a_global_scale_device = arguments.a_global_scale_device;
  bound.column_alpha = arguments.column_alpha;
  bound.limit = arguments.limit;
  return bound;
}

// Makes `taken`, in this memory, the product's A. Returns what the step needs that converts the bound A into it.
inline RowsArguments take_a_from(void* memory, const TakenRows& taken, KernelArguments& bound) {
  auto* const values = static_cast<unsigned char*>(memory);
  const std::int64_t rows = taken.rows / bound.batches;
  const RowsArguments conversion{.given = bound.a,
                                 .given_scales = bound.a_scale,
                                 .row_stride = bound.a_row_stride,
                                 .batch_stride = bound.a_batch_stride,
                                 .scale_batch_stride = bound.a_scale_batch_stride,
                                 .taken = values,
                                 .taken_scales = values + taken.scales_offset(),
                                 .global_scale_device = bound.a_global_scale_device,
                                 .global_scale = bound.a_global_scale,
                                 .rows = static_cast<int>(rows)};
  bound.a = conversion.taken;
  bound.a_scale = conversion.taken_scales;
  bound.a_row_stride = taken.row_bytes();
  bound.a_batch_stride = rows * taken.row_bytes();
  bound.a_scale_batch_stride = rows * taken.scale_row_bytes;
  return conversion;
}

}  // namespace fp4jit
