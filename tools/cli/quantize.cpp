#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/problem.hpp"
#include "db/json.hpp"
#include "inputs.hpp"
#include "os/files.hpp"
#include "output.hpp"
#include "tensors.hpp"

namespace fp4jit::cli {
namespace {

float largest_finite_magnitude(const NpyArray& array, DType dtype) {
  float largest = 0;
  for (std::int64_t index = 0, count = array.count(); index < count; ++index) {
    const float magnitude = std::abs(load_value(dtype, array.data.data(), index));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

Format fp4_format(const std::string& name) {
  try {
    return parse_name<Format>(name);
  } catch (const Error& error) {
    reject("{}, or fp8", error.what());
  }
}

Fp4Shape shape_to_quantise(const QuantizeFlags& flags, const Tensor& input) {
  const std::vector<std::int64_t>& axes = input.array.shape;
  return {.format = fp4_format(flags.format),
          .rows = axes.size() >= 2 ? axes[axes.size() - 2] : 1,
          .k = axes.back(),
          .l = axes.size() == 3 ? axes.front() : 1,
          .layout = parse_name<Layout>(flags.layout),
          .scale_layout = parse_name<Layout>(flags.scale_layout)};
}

// Shuffled scales take the shapes that aiter and torchao give them.
std::vector<std::int64_t> scale_axes(std::vector<std::int64_t> axes, const Fp4Shape& shape) {
  const std::int64_t columns = blocks_per_row(shape);
  axes.back() = columns;
  if (shape.scale_layout == Layout::plain) return axes;
  axes.resize(axes.size() == 3 ? 1 : 0);
  const std::int64_t bytes = scale_bytes(shape.scale_layout, shape.rows, columns);
  if (shape.scale_layout == Layout::aiter) axes.push_back(bytes / round_up(columns, 8));
  axes.push_back(shape.scale_layout == Layout::aiter ? round_up(columns, 8) : bytes);
  return axes;
}

Fp4Tensor quantised_on(const Handle& handle, const Fp4Shape& shape, const Bytes& values,
                       const QuantiseOptions& options) {
  Fp4Tensor tensor = make_fp4_tensor(shape);
  Uploads uploads(handle);
  void* codes = uploads.add(tensor.codes);
  void* scales = uploads.add(tensor.scales);
  quantise(handle, tensor.shape, uploads.add(values), codes, scales, options);
  uploads.download(codes, tensor.codes);
  uploads.download(scales, tensor.scales);
  return tensor;
}

// Both files, or neither.
void write_outputs(const QuantizeFlags& flags, const NpyArray& codes, const NpyArray& scales) {
  StagedFile staged_codes(flags.out, npy_contents(codes));
  StagedFile staged_scales(flags.out_scale, npy_contents(scales));
  staged_codes.commit();
  staged_scales.commit();
}

Fp8Options fp8_options(const QuantizeFlags& flags, const Tensor& input) {
  if (flags.layout != "plain" || flags.scale_layout != "plain") {
    reject("fp8 is always plain; leave --layout and --scale-layout out");
  }
  Fp8Options options{.dtype = input.float_type()};
  if (!flags.rule.empty()) options.rule = parse_name<Rule>(flags.rule);
  if (options.rule == Rule::static_scale) {
    const float fitting = largest_finite_magnitude(input.array, options.dtype) / 448;
    options.global_scale = flags.global_scale.value_or(std::isnormal(fitting) ? fitting : 1);
  } else if (flags.global_scale) {
    reject("the rule {} chooses its own scales; leave --global-scale out, or use --rule static", name_of(options.rule));
  }
  return options;
}

void quantize_to_fp8(const QuantizeFlags& flags, const Tensor& input) {
  const Fp8Options options = fp8_options(flags, input);
  const std::int64_t k = input.array.shape.back();
  const std::int64_t rows = input.array.count() / std::max<std::int64_t>(k, 1);
  NpyArray codes{NpyType::uint8, input.array.shape, Bytes(rows * k)};
  NpyArray scales{is_mxfp8(options.rule) ? NpyType::uint8 : NpyType::float32, input.array.shape,
                  Bytes(rows * fp8_scale_bytes(options.rule, k))};
  if (flags.device.empty()) {
    void* const written = scales.data.empty() ? nullptr : scales.data.data();
    quantize_fp8(rows, k, input.array.data.data(), codes.data.data(), written, options);
  } else {
    const Handle handle = open_handle(flags.device, {});
    Uploads uploads(handle);
    void* const device_codes = uploads.add(codes.data);
    void* const device_scales = uploads.add(scales.data);
    quantize_fp8(handle, rows, k, uploads.add(input.array.data), device_codes, device_scales, options);
    uploads.download(device_codes, codes.data);
    uploads.download(device_scales, scales.data);
  }
  scales.shape.back() = is_mxfp8(options.rule) ? fp8_scale_bytes(options.rule, k) : 1;
  if (options.rule == Rule::static_scale) {
    scales = {NpyType::float32, {1}, Bytes(sizeof(float))};
    store_value(DType::fp32, scales.data.data(), 0, options.global_scale);
  }
  write_outputs(flags, codes, scales);
  if (!flags.json) return;
  print_json({{"format", name_of(DType::fp8)},
              {"rule", name_of(options.rule)},
              {"global_scale", json_number(options.global_scale)}});
}

void quantize_to_fp4(const QuantizeFlags& flags, const Tensor& input) {
  const Fp4Shape shape = shape_to_quantise(flags, input);
  QuantiseOptions options{.dtype = input.float_type(), .global_scale = flags.global_scale.value_or(1.0F)};
  if (!flags.rule.empty()) options.rule = parse_name<Rule>(flags.rule);
  if (shape.format == Format::nvfp4 && !flags.global_scale) {
    options.global_scale = default_global_scale(largest_finite_magnitude(input.array, options.dtype));
  }
  const Fp4Tensor tensor = flags.device.empty()
                               ? quantised(shape, input.array.data.data(), options)
                               : quantised_on(open_handle(flags.device, {}), shape, input.array.data, options);

  std::vector<std::int64_t> code_axes = input.array.shape;
  code_axes.back() /= 2;
  write_outputs(flags, {NpyType::uint8, code_axes, tensor.codes},
                {NpyType::uint8, scale_axes(input.array.shape, tensor.shape), tensor.scales});
  if (flags.json) {
    print_json({{"format", name_of(shape.format)},
                {"layout", name_of(tensor.shape.layout)},
                {"scale_layout", name_of(tensor.shape.scale_layout)},
                {"global_scale", json_number(options.global_scale)}});
    return;
  }
  if (shape.format == Format::nvfp4) print(fmt::format("global scale {}\n", options.global_scale));
  if (shape.layout == Layout::native) print(fmt::format("layout {}\n", name_of(tensor.shape.layout)));
  if (shape.scale_layout == Layout::native) print(fmt::format("scale layout {}\n", name_of(tensor.shape.scale_layout)));
}

}  // namespace

int run_quantize(const QuantizeFlags& flags) {
  require_distinct_files({flags.in}, {flags.out, flags.out_scale});
  const Tensor input("--in", flags.in);
  if (input.array.shape.empty() || input.array.shape.size() > 3)
    input.refuse("it must be (K), (rows, K) or (L, rows, K)");
  flags.format == name_of(DType::fp8) ? quantize_to_fp8(flags, input) : quantize_to_fp4(flags, input);
  return kDone;
}

}  // namespace fp4jit::cli
