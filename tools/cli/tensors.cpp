// The commands on .npy files: run and quantize.
#include "core/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "commands.hpp"
#include "core/given_scales.hpp"
#include "core/names.hpp"
#include "core/operands.hpp"
#include "db/entry_json.hpp"
#include "dispatch/dispatcher.hpp"
#include "fp4jit/fp4jit.hpp"
#include "inputs.hpp"
#include "lib/npy.hpp"
#include "os/files.hpp"
#include "output.hpp"

namespace fp4jit::cli {
namespace {

struct Tensor {
  const char* flag;
  std::string file;
  NpyArray array;

  Tensor(const char* its_flag, const std::string& path) : flag(its_flag), file(path), array(read_npy(path)) {}

  [[noreturn]] void refuse(std::string_view wanted) const {
    reject("{} {} is {} {}, but {}", flag, file, name_of(array.type), shape_text(array), wanted);
  }

  [[nodiscard]] DType float_type() const {
    const auto dtype = dtype_of(array.type);
    if (!dtype || dtype == DType::fp4) refuse("it must be uint16 (bf16 bits), float16 or float32");
    return *dtype;
  }

  // Flat, or with trailing axes that make up a row. A transposed matrix has the right count, and must not pass.
  [[nodiscard]] bool has_rows_of(std::int64_t columns) const {
    std::int64_t trailing = 1;
    for (auto axis = array.shape.rbegin(); axis != array.shape.rend() && trailing < columns; ++axis) trailing *= *axis;
    return array.shape.size() <= 1 || trailing == columns;
  }

  // (rows, L, columns) has the right count too. Batches that are stacked along one axis pass.
  [[nodiscard]] bool has_batch_first(std::int64_t l, std::int64_t rows) const {
    std::int64_t leading = 1;
    for (auto axis = array.shape.begin(); axis != array.shape.end() && leading < l; ++axis) leading *= *axis;
    return array.shape.size() <= 1 || rows == 0 || leading == l || leading == l * rows;
  }

  void require_matrices(std::int64_t l, std::int64_t rows, std::int64_t columns) const {
    if (array.count() != l * rows * columns || !has_rows_of(columns) || !has_batch_first(l, rows)) {
      refuse(fmt::format("--shape and the layouts call for ({}{}, {})", l == 1 ? "" : fmt::format("{}, ", l), rows,
                         columns));
    }
  }

  void require_bytes() const {
    if (array.type != NpyType::uint8) refuse("FP4 codes and their scales must be uint8");
  }

  // Gives the bytes of one batch.
  [[nodiscard]] std::int64_t require_scales(const Fp4Shape& shape) const {
    require_bytes();
    const std::int64_t columns = blocks_per_row(shape);
    const std::int64_t padded = shape.l * scale_bytes(shape.scale_layout, shape.rows, columns);
    if (shape.scale_layout == Layout::plain) {
      require_matrices(shape.l, shape.rows, columns);
    } else if (array.count() != padded && fit_of_shuffled_scales(shape, {&shape.l, 1}, array.shape) != ScaleFit::fits) {
      refuse(fmt::format("these scales take {} bytes in the {} layout", padded, name_of(shape.scale_layout)));
    }
    return array.count() / shape.l;
  }

  // The GEMV task pads its vector with rows that do not count.
  [[nodiscard]] std::int64_t rows_held(const Fp4Shape& shape) const {
    const bool padded = shape.rows == 1 && array.shape.size() == 3 && array.shape[0] == shape.l && array.shape[1] > 1 &&
                        array.shape[2] == shape.k / 2;
    return padded ? array.shape[1] : shape.rows;
  }
};

// Device copies that live until the call is done.
class Uploads {
 public:
  explicit Uploads(const Handle& handle) : handle_(handle) {}

  void* add(const Bytes& bytes) {
    if (bytes.empty()) return nullptr;
    memory_.emplace_back(handle_, bytes.size()).upload(bytes.data(), bytes.size());
    return memory_.back().data();
  }

  void download(const void* address, Bytes& bytes) const {
    handle_.synchronize();
    if (!bytes.empty()) std::ranges::find(memory_, address, &Memory::data)->download(bytes.data(), bytes.size());
  }

 private:
  const Handle& handle_;
  std::vector<Memory> memory_;
};

Strides check_fp4_operand(const Tensor& codes, const Tensor& scales, Fp4Shape shape) {
  codes.require_bytes();
  shape.rows = codes.rows_held(shape);
  codes.require_matrices(shape.l, shape.rows, shape.k / 2);
  return {.batch = shape.rows * shape.k / 2, .scale_batch = scales.require_scales(shape)};
}

Problem problem_of(const RunFlags& flags, const Tensor& a) {
  if (const auto grouping = flags.fields.get(&Problem::grouping); grouping && grouping != Grouping::none) {
    reject("`run` multiplies dense tensors, so it takes no --grouping {}; `bench` checks such a product",
           name_of(*grouping));
  }
  const auto a_dtype = dtype_of(a.array.type);
  if (!a_dtype || a_dtype == DType::fp32) a.refuse("A must be uint16 (bf16 bits), float16 or uint8 (FP4)");
  if (flags.fields.get(&Problem::a_dtype).value_or(*a_dtype) != a_dtype) a.refuse("--a-dtype names another type");
  if (a_dtype == DType::fp4 && flags.a_scale.empty()) a.refuse("FP4 activations need their scales in --a-scale");
  if (a_dtype != DType::fp4 && !flags.a_scale.empty()) a.refuse("--a-scale goes with FP4 activations, in uint8");
  Shape shape = parse_shape(flags.shape);
  shape.fields.set(&Problem::a_dtype, *a_dtype);
  for (const auto layout : {&Problem::b_layout, &Problem::b_scale_layout, &Problem::a_scale_layout}) {
    shape.fields.set(layout, Layout::plain);
    if (flags.fields.get(layout) == Layout::native) {
      reject(
          "the layout native is an alias that later releases may resolve otherwise; pass the layout that `quantize` "
          "printed");
    }
  }
  return make_problem(shape, flags.fields);
}

float largest_finite_magnitude(const NpyArray& array, DType dtype) {
  float largest = 0;
  for (std::int64_t index = 0, count = array.count(); index < count; ++index) {
    const float magnitude = std::abs(load_value(dtype, array.data.data(), index));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

Fp4Shape shape_to_quantise(const QuantizeFlags& flags, const Tensor& input) {
  const std::vector<std::int64_t>& axes = input.array.shape;
  if (axes.empty() || axes.size() > 3) input.refuse("it must be (K), (rows, K) or (L, rows, K)");
  return {.format = parse_name<Format>(flags.format),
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

}  // namespace

int run_product(const RunFlags& flags) {
  std::vector<std::string> inputs = flags.databases;
  inputs.insert(inputs.end(), {flags.a, flags.a_scale, flags.b, flags.b_scale, flags.bias});
  require_distinct_files(inputs, {flags.out});
  const Tensor a("--a", flags.a);
  const Tensor b("--b", flags.b);
  const Tensor b_scale("--b-scale", flags.b_scale);
  const Problem problem = problem_of(flags, a);
  const Handle handle = open_handle(flags.device, flags.databases);
  Uploads uploads(handle);

  Arguments arguments{.alpha = flags.alpha, .a_global_scale = flags.a_global_scale, .limit = flags.limit};
  arguments.b_strides = check_fp4_operand(b, b_scale, b_shape(problem));
  if (problem.a_dtype == DType::fp4) {
    const Tensor a_scale("--a-scale", flags.a_scale);
    arguments.a_strides = check_fp4_operand(a, a_scale, a_shape(problem));
    arguments.a_scale = uploads.add(a_scale.array.data);
  } else {
    a.require_matrices(problem.l, problem.m, problem.k);
  }
  if (!flags.bias.empty()) {
    const Tensor bias("--bias", flags.bias);
    if (bias.array.count() != problem.n) bias.refuse(fmt::format("it must hold N = {} values", problem.n));
    arguments.bias_dtype = bias.float_type();
    arguments.bias = uploads.add(bias.array.data);
  }
  NpyArray c{npy_type_of(problem.out_dtype), {problem.m, output_columns(problem)}};
  if (problem.l != 1 || (a.array.shape.size() == 3 && a.array.shape.front() == 1)) {
    c.shape.insert(c.shape.begin(), problem.l);
  }
  c.data.resize(bytes_of(problem.out_dtype, c.count()));
  arguments.a = uploads.add(a.array.data);
  arguments.b = uploads.add(b.array.data);
  arguments.b_scale = uploads.add(b_scale.array.data);
  arguments.c = uploads.add(c.data);

  const Plan plan = handle.prepare(problem, {.config = flags.config});
  plan.run(problem.m, arguments);
  uploads.download(arguments.c, c.data);
  write_npy(flags.out, c);
  if (flags.json) {
    OrderedJson object = problem_object(problem);
    object["arch"] = handle.arch();
    object["simulated"] = Internals::dispatcher(handle).device().info().simulated;
    object["config"] = plan.explanation().config;
    print_json(object);
  }
  return kDone;
}

int run_quantize(const QuantizeFlags& flags) {
  require_distinct_files({flags.in}, {flags.out, flags.out_scale});
  const Tensor input("--in", flags.in);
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
  StagedFile codes(flags.out, npy_contents({NpyType::uint8, code_axes, tensor.codes}));
  StagedFile scales(flags.out_scale,
                    npy_contents({NpyType::uint8, scale_axes(input.array.shape, tensor.shape), tensor.scales}));
  codes.commit();
  scales.commit();
  if (flags.json) {
    print_json({{"format", name_of(shape.format)},
                {"layout", name_of(tensor.shape.layout)},
                {"scale_layout", name_of(tensor.shape.scale_layout)},
                {"global_scale", json_number(options.global_scale)}});
    return kDone;
  }
  if (shape.format == Format::nvfp4) print(fmt::format("global scale {}\n", options.global_scale));
  if (shape.layout == Layout::native) print(fmt::format("layout {}\n", name_of(tensor.shape.layout)));
  if (shape.scale_layout == Layout::native) print(fmt::format("scale layout {}\n", name_of(tensor.shape.scale_layout)));
  return kDone;
}

}  // namespace fp4jit::cli
