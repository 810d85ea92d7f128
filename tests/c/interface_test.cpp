// The C interface against the host reference. docs/examples/example.c covers it from a C compiler.
#include <array>
#include <cstring>
#include <string>
#include <thread>

#include "calls.hpp"
#include "core/reference.hpp"
#include "db/database.hpp"
#include "fp4jit/fp4jit.h"
#include "support/devices.hpp"
#include "support/temporary_folder.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

TEST_CASE("A call and a plan give the reference's product") {
  const Problem problem = GENERATE(
      Problem{.m = 5, .n = 48, .k = 192, .l = 2, .b_layout = Layout::aiter, .rule = Rule::rceil},
      Problem{Op::nvfp4, 3, 40, 128, 1, DType::fp4, DType::fp32, Layout::plain, Layout::aiter, Layout::blocked},
      Problem{Op::nvfp4, 3, 40, 128, 1, DType::fp16, DType::fp32});
  Operands operands = random_operands(problem, 1);
  Random random(2);
  operands.bias_dtype = DType::fp16;
  operands.bias = random_normal_values(random, DType::fp16, problem.n);
  operands.alpha *= 0.75F;

  OwnedHandle handle = open();
  const DeviceBytes a(handle, operands.a), a_scale(handle, operands.a_scale), b(handle, operands.b),
      b_scale(handle, operands.b_scale), bias(handle, operands.bias);
  const Bytes poison(bytes_of(problem.out_dtype, problem.l * problem.m * problem.n), kOutputPoison);
  const DeviceBytes by_call(handle, poison), by_plan(handle, poison);
  fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  arguments.a = a.data();
  arguments.a_scale = a_scale.data();
  arguments.b = b.data();
  arguments.b_scale = b_scale.data();
  arguments.bias = bias.data();
  arguments.bias_dtype = "fp16";
  arguments.alpha = operands.alpha;
  arguments.a_global_scale = operands.a_global_scale;

  const fp4jit_problem wanted = in_c(problem);
  arguments.c = by_call.data();
  succeeds(fp4jit_warm_up(handle.get(), &wanted, problem.m, nullptr));
  succeeds(fp4jit_gemm(handle.get(), &wanted, &arguments, nullptr));
  succeeds(fp4jit_synchronize(handle.get(), nullptr));

  fp4jit_plan* plan = nullptr;
  succeeds(fp4jit_plan_create(handle.get(), &wanted, nullptr, &plan));
  succeeds(fp4jit_plan_workspace_bytes(plan, &arguments.workspace_bytes));
  const DeviceBytes workspace(handle, Bytes(arguments.workspace_bytes, 0xFF));
  handle.reset();
  const char* origin = nullptr;
  succeeds(fp4jit_plan_explain(plan, nullptr, &origin, nullptr));
  CHECK(origin == std::string("heuristic"));
  arguments.c = by_plan.data();
  arguments.workspace = workspace.data();
  succeeds(fp4jit_plan_run(plan, problem.m, &arguments, nullptr));
  CHECK_THAT(refusal(fp4jit_plan_run(plan, problem.m + 1, &arguments, nullptr)), Contains("largest M"));

  for (const DeviceBytes* c : {&by_call, &by_plan}) {
    CHECK(compare(operands, c->download().data(), reference(operands)).fault.value_or("right") == "right");
  }
  fp4jit_plan_destroy(plan);
}

TEST_CASE("Structs of release 0.1's sizes work, whatever lies behind them") {
  const auto cut_to = [](auto& given, std::size_t bytes) {
    std::memset(reinterpret_cast<char*>(&given) + bytes, 0xA5, sizeof given - bytes);
    given.struct_size = bytes;
  };
  const Problem problem{.m = 5, .n = 48, .k = 192, .l = 2, .b_layout = Layout::aiter, .rule = Rule::rceil};
  const Operands operands = random_operands(problem, 1);
  const OwnedHandle handle = open();
  const DeviceBytes a(handle, operands.a), b(handle, operands.b), b_scale(handle, operands.b_scale),
      c(handle, Bytes(bytes_of(problem.out_dtype, problem.l * problem.m * problem.n), kOutputPoison));
  fp4jit_problem wanted = in_c(problem);
  fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  arguments.a = a.data();
  arguments.b = b.data();
  arguments.b_scale = b_scale.data();
  arguments.c = c.data();
  cut_to(wanted, 96);
  cut_to(arguments, 176);
  succeeds(fp4jit_gemm(handle.get(), &wanted, &arguments, nullptr));
  CHECK(compare(operands, c.download().data(), reference(operands)).fault.value_or("right") == "right");

  std::array<Bytes, 2> codes{Bytes(32, 0x21), Bytes(32)};
  codes[0][0] = 0x43;
  std::array<fp4jit_tensor, 2> tensors{{FP4JIT_TENSOR_INIT, FP4JIT_TENSOR_INIT}};
  for (const int side : {0, 1}) {
    tensors.at(side).rows = 2;
    tensors.at(side).k = 32;
    tensors.at(side).codes = codes.at(side).data();
  }
  fp4jit_convert_options options = FP4JIT_CONVERT_OPTIONS_INIT;
  cut_to(options, 64);
  succeeds(fp4jit_repack(nullptr, &tensors.front(), &tensors.back(), &options));
  CHECK(codes[1] == codes[0]);
}

TEST_CASE("Repacking interleaves gate and up rows, on the host and on a device") {
  const OwnedHandle handle = open();
  const bool on_device = GENERATE(false, true);
  // Every byte of a row holds its number.
  const auto codes_of = [](const Bytes& rows) {
    Bytes codes;
    for (const std::uint8_t row : rows) codes.insert(codes.end(), 16, row);
    return codes;
  };
  const Bytes halves{0, 1, 2, 3, 4, 5};
  std::array host{codes_of(halves), halves, Bytes(96, 0xFF), Bytes(6, 0xFF)};
  const std::array<DeviceBytes, 4> copies{{{handle, host[0]}, {handle, host[1]}, {handle, host[2]}, {handle, host[3]}}};
  const auto tensor_at = [&](int index) {
    const auto at = [&](int part) { return on_device ? copies.at(part).data() : host.at(part).data(); };
    return fp4jit_tensor{sizeof(fp4jit_tensor), nullptr, 6, 32, 1, nullptr, nullptr, at(index), at(index + 1)};
  };
  const fp4jit_tensor input = tensor_at(0);
  fp4jit_tensor output = tensor_at(2);
  const auto [from, to, rows] = GENERATE(table<const char*, const char*, Bytes>(
      {{nullptr, "interleaved", {0, 3, 1, 4, 2, 5}}, {"interleaved", nullptr, {0, 2, 4, 1, 3, 5}}}));
  fp4jit_convert_options options = FP4JIT_CONVERT_OPTIONS_INIT;
  options.gate_layout = from;
  options.new_gate_layout = to;
  succeeds(fp4jit_repack(on_device ? handle.get() : nullptr, &input, &output, &options));
  CHECK((on_device ? copies[2].download() : host[2]) == codes_of(rows));
  CHECK((on_device ? copies[3].download() : host[3]) == rows);
  CHECK_THAT(refusal(fp4jit_dequantise(nullptr, &input, nullptr, &options)), Contains("fp4jit_repack alone"));
}

TEST_CASE("A tuned problem takes its winner") {
  const OwnedHandle handle = open();
  const TemporaryFolder folder;
  const std::string database = folder / "mine.json";
  const fp4jit_problem problem = in_c({.m = 16, .n = 64, .k = 1024});
  fp4jit_tuning_options options = FP4JIT_TUNING_OPTIONS_INIT;
  CHECK(options.seconds == TuningOptions().seconds);
  options.seconds = 0.01;
  options.database = database.c_str();
  fp4jit_tuned tuned{};
  CHECK_THAT(refusal(fp4jit_tune(handle.get(), &problem, &options, &tuned)), Contains("result->struct_size"));
  CHECK_FALSE(std::filesystem::exists(database));
  succeeds(fp4jit_tune(handle.get(), &problem, &options, nullptr));
  tuned = FP4JIT_TUNED_INIT;
  succeeds(fp4jit_tune(handle.get(), &problem, &options, &tuned));
  CHECK(tuned.database == database);
  CHECK(tuned.us == Database::read(database).entries().begin()->second.us);
  CHECK(tuned.source == std::string(device().info().simulated ? "estimated" : "measured"));

  fp4jit_plan* plan = nullptr;
  const char* config = nullptr;
  const char* origin = nullptr;
  succeeds(fp4jit_plan_create(handle.get(), &problem, nullptr, &plan));
  succeeds(fp4jit_plan_explain(plan, &config, &origin, nullptr));
  CHECK(config == std::string(tuned.config));
  CHECK(origin == std::string("exact"));
  fp4jit_plan_destroy(plan);
}

TEST_CASE("Conversions give the bytes of the C++ ones, and name the concrete layouts") {
  const Fp4Shape shape{.format = Format::nvfp4, .rows = 32, .k = 128, .l = 2};
  Random random(3);
  const Bytes values = random_normal_values(random, DType::fp16, shape.l * shape.rows * shape.k);
  const Fp4Tensor plain =
      quantised(shape, values.data(), {.dtype = DType::fp16, .rule = Rule::vllm, .global_scale = 0.25F});
  Bytes widened(values.size());
  dequantise(shape, plain.codes.data(), plain.scales.data(), widened.data(), {DType::fp16, 0.25F});

  fp4jit_tensor tensor = FP4JIT_TENSOR_INIT;
  tensor.format = "nvfp4";
  tensor.rows = shape.rows;
  tensor.k = shape.k;
  tensor.l = shape.l;
  fp4jit_tensor on_host = tensor;
  Fp4Tensor got = make_fp4_tensor(shape);
  on_host.codes = got.codes.data();
  on_host.scales = got.scales.data();
  fp4jit_convert_options options = FP4JIT_CONVERT_OPTIONS_INIT;
  options.dtype = "fp16";
  options.global_scale = 0.25;
  options.rule = "vllm";
  succeeds(fp4jit_quantise(nullptr, values.data(), &on_host, &options));
  CHECK(got.codes == plain.codes);
  CHECK(got.scales == plain.scales);

  const OwnedHandle handle = open();
  const DeviceBytes input(handle, values), codes(handle, Bytes(plain.codes.size())),
      scales(handle, Bytes(plain.scales.size()));
  tensor.codes = codes.data();
  tensor.scales = scales.data();
  succeeds(fp4jit_quantise(handle.get(), input.data(), &tensor, &options));

  fp4jit_tensor packed = tensor;
  packed.layout = packed.scale_layout = "native";
  std::size_t code_bytes = 0;
  std::size_t scale_bytes = 0;
  succeeds(fp4jit_tensor_bytes(&packed, &code_bytes, &scale_bytes));
  const DeviceBytes new_codes(handle, Bytes(code_bytes)), new_scales(handle, Bytes(scale_bytes));
  packed.codes = new_codes.data();
  packed.scales = new_scales.data();
  succeeds(fp4jit_repack(handle.get(), &tensor, &packed, nullptr));
  CHECK(packed.layout != std::string("native"));
  CHECK(new_codes.download() ==
        repacked(plain, parse_name<Layout>(packed.layout), parse_name<Layout>(packed.scale_layout)).codes);

  const DeviceBytes output(handle, Bytes(values.size(), kOutputPoison));
  CHECK_THAT(refusal(fp4jit_dequantise(handle.get(), &packed, output.data(), &options)), Contains("rule"));
  options.rule = nullptr;
  succeeds(fp4jit_dequantise(handle.get(), &packed, output.data(), &options));
  CHECK(output.download() == widened);

  packed.rows = 16;
  CHECK_THAT(refusal(fp4jit_repack(handle.get(), &tensor, &packed, nullptr)), Contains("only the layouts"));
}

TEST_CASE("The spellings with a z give the known bytes, in C and C++, on the host and on a device") {
  const OwnedHandle handle = open();
  const bool through_c = GENERATE(false, true);
  const bool on_device = GENERATE(false, true);
  const Fp4Shape shape{.rows = 1, .k = 32};
  // Under a scale of 4 the two values are 5.25 and -1.75, which round to 6 and -2.
  std::array host{Bytes(128), Bytes(16, 0xFF), Bytes(1, 0xFF)};
  store_value(DType::fp32, host[0].data(), 0, 21);
  store_value(DType::fp32, host[0].data(), 1, -7);
  const std::array<DeviceBytes, 3> copies{{{handle, host[0]}, {handle, host[1]}, {handle, host[2]}}};
  const auto at = [&](int index) { return on_device ? copies.at(index).data() : host.at(index).data(); };
  const auto bytes = [&](int index) { return on_device ? copies.at(index).download() : host.at(index); };

  if (through_c) {
    fp4jit_tensor tensor = FP4JIT_TENSOR_INIT;
    tensor.rows = shape.rows;
    tensor.k = shape.k;
    tensor.codes = at(1);
    tensor.scales = at(2);
    fp4jit_convert_options options = FP4JIT_CONVERT_OPTIONS_INIT;
    options.dtype = "fp32";
    succeeds(fp4jit_quantize(on_device ? handle.get() : nullptr, at(0), &tensor, &options));
    succeeds(fp4jit_dequantize(on_device ? handle.get() : nullptr, &tensor, at(0), &options));
  } else if (on_device) {
    quantize(*handle, shape, at(0), at(1), at(2), QuantizeOptions{.dtype = DType::fp32});
    dequantize(*handle, shape, at(1), at(2), at(0), DequantizeOptions{.dtype = DType::fp32});
  } else {
    quantize(shape, at(0), at(1), at(2), {.dtype = DType::fp32});
    dequantize(shape, at(1), at(2), at(0), {.dtype = DType::fp32});
  }
  CHECK(bytes(1).front() == 0xC7);
  CHECK(bytes(2) == Bytes{129});
  CHECK(load_value(DType::fp32, bytes(0).data(), 0) == 24);
  CHECK(load_value(DType::fp32, bytes(0).data(), 1) == -8);
}

TEST_CASE("Bad input gives a status and a message, on the calling thread alone") {
  const OwnedHandle handle = open();
  fp4jit_problem problem = in_c({.m = 4, .n = 16, .k = 64});
  fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  const auto call = [&] { return fp4jit_gemm(handle.get(), &problem, &arguments, nullptr); };

  CHECK_THAT(refusal(fp4jit_gemm(nullptr, &problem, &arguments, nullptr)), Contains("handle is null"));
  CHECK_THAT(refusal(fp4jit_gemm(handle.get(), nullptr, &arguments, nullptr)), Contains("problem is null"));
  CHECK_THAT(refusal(call()), Contains("pointer a is null"));
  problem.b_layout = "shuffled";
  CHECK_THAT(refusal(call()), Contains("shuffled") && Contains("aiter"));
  problem.struct_size = 0;
  CHECK_THAT(refusal(call()), Contains("problem->struct_size") && Contains("_INIT"));
  problem.struct_size = sizeof problem + 8;
  CHECK_THAT(refusal(call(), FP4JIT_ERROR_UNSUPPORTED), Contains("as new as the header"));

  std::string elsewhere = "unset";
  std::thread([&] { elsewhere = fp4jit_last_error(); }).join();
  CHECK(elsewhere.empty());

  const std::string id = device_id();
  const char* missing = "no such database.json";
  fp4jit_options options = FP4JIT_OPTIONS_INIT;
  options.device = id.c_str();
  options.databases = &missing;
  options.database_count = 1;
  fp4jit_handle* other = handle.get();
  CHECK_THAT(refusal(fp4jit_handle_create(&options, &other), FP4JIT_ERROR_BAD_FILE), Contains(missing));
  CHECK(other == nullptr);
}

}  // namespace
}  // namespace fp4jit::test
