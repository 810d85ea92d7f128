// The step before a dense product that takes converted rows, and the stand-alone FP8 quantiser.
// The family defines begin_small_step().
#pragma once
#include "common/take_rows.hip"

extern "C" __global__ __launch_bounds__(kConvertingThreads) void fp4jit_take(const RowsArguments args) {
  begin_small_step();
  take_rows(args, group_x(), group_count_x(), [](u32 row) { return RowSource{true, row, row}; });
}
