// FP8 activations and fast sums through the C interface.
#include <cstdlib>
#include <filesystem>

#include "calls.hpp"
#include "core/reference.hpp"
#include "lib/npy.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

constexpr fp4jit_moe_problem kLayer{
    .struct_size = sizeof(fp4jit_moe_problem), .tokens = 1, .hidden = 64, .intermediate = 32, .experts = 2, .topk = 1};

struct Fp8Bytes {
  Bytes codes;
  Bytes scales;
};

fp4jit_convert_options under(const char* rule, double global_scale = 1) {
  fp4jit_convert_options options = FP4JIT_CONVERT_OPTIONS_INIT;
  options.rule = rule;
  options.global_scale = global_scale;
  return options;
}

// On the host and on the device, into poisoned buffers.
void check_quantisers(std::int64_t k, const Bytes& values, const fp4jit_convert_options& options,
                      const Fp8Bytes& want) {
  const std::int64_t rows = std::ssize(want.codes) / k;
  Fp8Bytes host{Bytes(want.codes.size(), kOutputPoison), Bytes(want.scales.size(), kOutputPoison)};
  const OwnedHandle handle = open();
  const DeviceBytes given(handle, values), codes(handle, host.codes), scales(handle, host.scales);
  succeeds(fp4jit_quantize_fp8(nullptr, rows, k, values.data(), host.codes.data(), host.scales.data(), &options));
  succeeds(fp4jit_quantize_fp8(handle.get(), rows, k, given.data(), codes.data(), scales.data(), &options));
  succeeds(fp4jit_synchronize(handle.get(), nullptr));
  CHECK(host.codes == want.codes);
  CHECK(host.scales == want.scales);
  CHECK(codes.download() == want.codes);
  CHECK(scales.download() == want.scales);
}

TEST_CASE("The FP8 quantisers give known bytes, from rows with gaps") {
  // Two rows of 32 values in rows of 40. The second is zeros.
  Bytes values(160);
  store_value(DType::fp16, values.data(), 0, 896);
  store_value(DType::fp16, values.data(), 1, -3);
  store_value(DType::fp16, values.data(), 32, 60000);
  const auto [rule, global_scale, first_code, second_code] = GENERATE(table<const char*, double, int, int>(
      {{nullptr, 1, 0x7E, 0xBC}, {"rceil", 1, 0x7E, 0xBC}, {"static", 0.5, 0x7E, 0xCC}}));
  Fp8Bytes want{Bytes(64), global_scale == 1 ? Bytes{128, 0} : Bytes{}};
  want.codes[0] = first_code;
  want.codes[1] = second_code;
  if (rule == nullptr) {
    want.scales.resize(8);
    store_value(DType::fp32, want.scales.data(), 0, 2);
    store_value(DType::fp32, want.scales.data(), 1, 1 / (448.0F * 512));
  }
  fp4jit_convert_options options = under(rule, global_scale);
  options.dtype = "fp16";
  options.row_stride = 80;
  check_quantisers(32, values, options, want);
}

TEST_CASE("The FP8 quantisers give the golden bytes", "[golden]") {
  const char* root = std::getenv("FP4JIT_GOLDEN_MOE_DIR");
  if (root == nullptr) skip("FP4JIT_GOLDEN_MOE_DIR is not set");
  const auto read = [&](const std::string& name) {
    return read_npy(std::filesystem::path(root) / "fp8_quant_r37_k224" / (name + ".npy"));
  };
  const std::string rule = GENERATE("token", "static", "rceil", "floor");
  CAPTURE(rule);
  const NpyArray x = read("x");
  const Bytes scales = read("s_" + rule).data;
  const bool is_static = rule == "static";
  check_quantisers(x.shape.back(), x.data,
                   under(rule.c_str(), is_static ? load_value(DType::fp32, scales.data(), 0) : 1),
                   {read("q_" + rule).data, is_static ? Bytes{} : scales});
}

TEST_CASE("FP8 activations and fast sums give the reference's product") {
  const Problem problem = GENERATE(
      Problem{.op = Op::mxfp4_w4a8, .m = 5, .n = 48, .k = 192, .l = 2, .a_dtype = DType::fp8, .rule = Rule::token},
      Problem{.op = Op::mxfp4_w4a8, .m = 5, .n = 48, .k = 192, .rule = Rule::static_scale},
      Problem{.m = 5, .n = 48, .k = 192, .accumulate = Accumulate::fast});
  const Operands operands = random_operands(problem, 1);
  const OwnedHandle handle = open();
  const DeviceBytes a(handle, operands.a), a_scale(handle, operands.a_scale), b(handle, operands.b),
      b_scale(handle, operands.b_scale),
      c(handle, Bytes(bytes_of(problem.out_dtype, problem.l * problem.m * problem.n), kOutputPoison));
  fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  arguments.a = a.data();
  arguments.b = b.data();
  arguments.c = c.data();
  arguments.a_scale = a_scale.data();
  arguments.b_scale = b_scale.data();
  arguments.a_global_scale = operands.a_global_scale;
  arguments.alpha = operands.alpha;
  fp4jit_problem wanted = in_c(problem);
  if (problem.rule == Rule::token) wanted.rule = nullptr;
  succeeds(fp4jit_gemm(handle.get(), &wanted, &arguments, nullptr));
  succeeds(fp4jit_synchronize(handle.get(), nullptr));
  CHECK(compare(operands, c.download().data(), reference(operands)).fault.value_or("right") == "right");
}

TEST_CASE("Problems of release 0.2's sizes end before the way to accumulate") {
  const OwnedHandle handle = open();
  fp4jit_problem problem = in_c({.m = 0, .n = 32, .k = 64});
  problem.accumulate = "quick";
  const fp4jit_arguments arguments = FP4JIT_ARGUMENTS_INIT;
  CHECK_THAT(refusal(fp4jit_gemm(handle.get(), &problem, &arguments, nullptr)), Contains("'quick'"));
  problem.struct_size = 136;
  succeeds(fp4jit_gemm(handle.get(), &problem, &arguments, nullptr));

  fp4jit_moe_problem layer = kLayer;
  layer.accumulate = "quick";
  CHECK_THAT(refusal(fp4jit_explain_moe(handle.get(), &layer, nullptr, nullptr, nullptr)), Contains("'quick'"));
  layer.struct_size = 120;
  succeeds(fp4jit_explain_moe(handle.get(), &layer, nullptr, nullptr, nullptr));
}

TEST_CASE("A rule or a scale that FP8 would not follow is refused by name") {
  const OwnedHandle handle = open();
  const auto product = [&](Op op, const char* rule, const char* accumulate) {
    fp4jit_problem problem = in_c({.op = op, .m = 1, .n = 32, .k = 64});
    problem.rule = rule;
    problem.accumulate = accumulate;
    return refusal(fp4jit_warm_up(handle.get(), &problem, 1, nullptr));
  };
  CHECK_THAT(product(Op::mxfp4_w4a8, "even", nullptr), Contains("rule even"));
  CHECK_THAT(product(Op::mxfp4_w4a8, "ceil", nullptr), Contains("rule ceil"));
  CHECK_THAT(product(Op::mxfp4, "token", nullptr), Contains("rule token"));
  CHECK_THAT(product(Op::mxfp4_w4a8, nullptr, "fast"), Contains("accumulate = fast"));
  CHECK_THAT(product(Op::mxfp4, nullptr, "quick"), Contains("'quick'"));

  fp4jit_moe_problem layer = kLayer;
  layer.op = "mxfp4-w4a8";
  layer.rule = "even";
  CHECK_THAT(refusal(fp4jit_explain_moe(handle.get(), &layer, nullptr, nullptr, nullptr)), Contains("rule even"));

  Bytes values(64), codes(32), scales(4);
  const auto quantising = [&](const fp4jit_convert_options& options) {
    return refusal(fp4jit_quantize_fp8(nullptr, 1, 32, values.data(), codes.data(), scales.data(), &options));
  };
  CHECK_THAT(quantising(under("even")), Contains("rule even"));
  CHECK_THAT(quantising(under(nullptr, 0.5)), Contains("rule token") && Contains("global scale"));
  CHECK_THAT(quantising(under("static", 0.5)), Contains("writes no scales"));
}

}  // namespace
}  // namespace fp4jit::test
