// The step before a dense product that takes converted rows, and the stand-alone FP8 quantiser.
// The family defines begin_small_step().
#pragma once
#include "common/take_rows.hip"

extern "C" __global__ __launch_bounds__(kConvertingThreads) void fp4jit_take(const RowsArguments args) {
  // Its arguments would otherwise be fetched only after the wait.
  begin_small_step(false,
                   reinterpret_cast<u64>(args.given) | reinterpret_cast<u64>(args.taken_scales) | group_count_x());
  take_rows(args, group_x(), group_count_x(), [](u32 row) { return RowSource{true, row, row}; });
}
