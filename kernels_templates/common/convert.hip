// Quantise, dequantise and repack, with one thread per block. The generator defines kConversion, kFormat, kRule,
// kValueType, and the layouts kInputCodes, kInputScales, kOutputCodes and kOutputScales.
#include "common/fp4_tensor.hip"
#include "common/quantise.hip"

enum Conversion { kQuantise, kDequantise, kRepack };

using Input = Fp4Matrix<kInputCodes, kInputScales>;
using Output = Fp4Matrix<kOutputCodes, kOutputScales>;

DEVICE u8* value_row(const TensorArguments& args, u32 row) {
  return args.values + (static_cast<i64>(group_y()) * args.rows + row) * args.value_row_stride;
}

// A template, so that the other conversions need no rule that suits their format.
template <DType kType, Rule kScaleRule = kRule>
DEVICE void quantise(const TensorArguments& args, u32 row, u32 block) {
  const auto quantised = [&](u32 index) {
    float values[kBlock];
    load_values<kType>(value_row(args, row), index, values);
    const float global_scale = args.global_scale_device ? *args.global_scale_device : args.global_scale;
    return quantise_block<kFormat, kScaleRule>(values, largest_magnitude_bits(values), global_scale);
  };
  const auto own = quantised(block);
  const Output output{args.output, args.blocks};
  output.store_codes(row, block, [&](u32 index) { return index == block ? own.codes : quantised(index).codes; });
  output.scale(row, block) = own.scale;
}

DEVICE void dequantise(const TensorArguments& args, u32 row, u32 block) {
  float values[kBlock];
  Input{args.input, args.blocks}.widen(row, block, args.global_scale, values);
  reinterpret_cast<BlockValues<kValueType>*>(value_row(args, row))[block] = rounded<kValueType>(values);
}

DEVICE u32 row_before_repack(const TensorArguments& args, u32 row) {
  const u32 from = args.input_gate_run;
  const u32 to = args.output_gate_run;
  if (from == to) return row;
  const u32 output = row / (2 * to) * to + row % to;
  return (output / from * 2 + row / to % 2) * from + output % from;
}

DEVICE void repack(const TensorArguments& args, u32 row, u32 block) {
  const u32 source = row_before_repack(args, row);
  const Input input{args.input, args.blocks};
  const Output output{args.output, args.blocks};
  if (args.output.codes) output.store_codes(row, block, [&](u32 index) { return input.codes(source, index); });
  if (!args.output.scales) return;
  const Input transposed{args.input, args.rows};
  output.scale(row, block) = args.column_major_scales ? transposed.scale(block, source) : input.scale(source, block);
}

extern "C" __global__ __launch_bounds__(kUtilityThreads) void fp4jit_convert(const TensorArguments args) {
  const u32 place = group_x() * kUtilityThreads + thread_id();
  const int row = place / args.padded_blocks;
  const int block = place % args.padded_blocks;
  // Stacked scales have padding rows after their last batch alone.
  const bool padded = args.output.stacked_rows == 0 || group_y() + 1 == args.batches;
  if (row >= (padded ? args.padded_rows : args.rows)) return;
  if (row >= args.rows || block >= args.blocks) {
    if (args.output.scales) Output{args.output, args.blocks}.scale(row, block) = 0;
    return;
  }
  if constexpr (kConversion == kQuantise) quantise<kValueType>(args, row, block);
  if constexpr (kConversion == kDequantise) dequantise(args, row, block);
  if constexpr (kConversion == kRepack) repack(args, row, block);
}
