#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/operands.hpp"
#include "db/entry_json.hpp"
#include "dispatch/dispatcher.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "tensors.hpp"

namespace fp4jit::cli {
namespace {

Strides check_fp4_operand(const Tensor& codes, const Tensor& scales, Fp4Shape shape) {
  codes.require_bytes();
  shape.rows = codes.rows_held(shape);
  codes.require_matrices(shape.l, shape.rows, shape.k / 2);
  return {.batch = shape.rows * shape.k / 2, .scale_batch = scales.require_scales(shape)};
}

void add_fp8_scales(const Problem& problem, const Tensor& scales, Uploads& uploads, Arguments& arguments) {
  if (is_mxfp8(problem.rule)) {
    scales.require_bytes();
  } else if (scales.array.type != NpyType::float32) {
    scales.refuse(fmt::format("under the rule {} it must be float32; MXFP8 needs --rule rceil", name_of(problem.rule)));
  }
  if (problem.rule != Rule::static_scale) {
    scales.require_matrices(problem.l, problem.m,
                            is_mxfp8(problem.rule) ? fp8_scale_bytes(problem.rule, problem.k) : 1);
    arguments.a_scale = uploads.add(scales.array.data);
    return;
  }
  const float scale = scales.array.count() == 1 ? load_value(DType::fp32, scales.array.data.data(), 0) : 0;
  if (!std::isnormal(scale) || scale < 0) scales.refuse("under the rule static it must hold one positive value");
  arguments.alpha *= scale;
}

Problem problem_of(const RunFlags& flags, const Tensor& a) {
  if (const auto grouping = flags.fields.get(&Problem::grouping); grouping && grouping != Grouping::none) {
    reject("`run` multiplies dense tensors, so it takes no --grouping {}; `bench` checks such a product",
           name_of(*grouping));
  }
  auto a_dtype = dtype_of(a.array.type);
  const Problem given = flags.fields.over({});
  if (a_dtype == DType::fp4 && (given.op == Op::mxfp4_w4a8 || given.a_dtype == DType::fp8)) a_dtype = DType::fp8;
  if (!a_dtype || a_dtype == DType::fp32) a.refuse("A must be uint16 (bf16 bits), float16 or uint8 (FP4 or FP8)");
  if (flags.fields.get(&Problem::a_dtype).value_or(*a_dtype) != a_dtype) a.refuse("--a-dtype names another type");
  if (is_unscaled(*a_dtype) != flags.a_scale.empty()) {
    a.refuse(flags.a_scale.empty() ? "FP4 and FP8 activations need their scales in --a-scale"
                                   : "--a-scale goes with FP4 or FP8 activations, in uint8");
  }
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
  const Problem problem = make_problem(shape, flags.fields);
  if (problem.op != Op::mxfp4_w4a8) return problem;
  if (flags.fields.get(&Problem::a_scale_layout).value_or(Layout::plain) != Layout::plain && a_dtype == DType::fp8) {
    reject("the scales of an FP8 A are plain; give --b-scale-layout for those of B alone");
  }
  if (takes_global_scale(problem) != flags.a_global_scale.has_value()) {
    reject("under mxfp4-w4a8, --a-global-scale and --rule static go together, with a 16-bit A");
  }
  return problem;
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

  Arguments arguments{.alpha = flags.alpha, .a_global_scale = flags.a_global_scale.value_or(1), .limit = flags.limit};
  arguments.b_strides = check_fp4_operand(b, b_scale, b_shape(problem));
  if (problem.a_dtype == DType::fp4) {
    const Tensor a_scale("--a-scale", flags.a_scale);
    arguments.a_strides = check_fp4_operand(a, a_scale, a_shape(problem));
    arguments.a_scale = uploads.add(a_scale.array.data);
  } else {
    a.require_matrices(problem.l, problem.m, problem.k);
    if (problem.a_dtype == DType::fp8) add_fp8_scales(problem, Tensor("--a-scale", flags.a_scale), uploads, arguments);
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

}  // namespace fp4jit::cli
