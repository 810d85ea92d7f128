#include "core/reference.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/golden_products.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

using Catch::Contains;

TEST_CASE("The reference gives a known product", "[reference]") {
  Operands operands{.problem = {.op = Op::nvfp4, .m = 1, .n = 2, .k = 16, .a_dtype = DType::fp4},
                    .a = {0x32, 0x0F, 0, 0, 0, 0, 0, 0},  // 1, 1.5, -6
                    .a_scale = {0x40},                    // 2
                    .b = {0x44, 0x01, 0, 0, 0, 0, 0, 0, 0x70, 0, 0, 0, 0, 0, 0, 0},
                    .b_scale = {0x38, 0x30},
                    .bias = {0x80, 0x3F, 0x00, 0xC0},  // 1, -2
                    .bias_dtype = DType::bf16,
                    .alpha = -3};
  const std::vector<Expected> want = reference(operands);
  REQUIRE(want.size() == 2);
  CHECK(want[0].value == -3 * 2 * (2 + 3 - 3) + 1);
  CHECK(want[0].magnitude == 3 * 2 * (2 + 3 + 3));
  CHECK(want[1].value == -3 * 2 * 4.5 - 2);
}

TEST_CASE("The reference matches every golden product", "[reference][golden]") {
  for (const char* kind : {"a4w4", "w4a16", "nvfp4_gem", "nvfp4_w4a16"}) {
    for (const GoldenProduct& golden : golden_products(kind)) {
      CAPTURE(golden.name);
      const std::vector<Expected> want = reference(golden.operands);
      REQUIRE(want.size() == golden.exact.size());
      int wrong = 0;
      for (std::size_t i = 0; i < want.size(); ++i) {
        wrong += !(std::abs(want[i].value - golden.exact[i]) <= 0x1p-23 * want[i].magnitude);
      }
      CHECK(wrong == 0);
      CHECK_THAT(compare(golden.operands, golden.c.data(), want).fault.value_or(""), Catch::Equals(""));
    }
  }
}

TEST_CASE("Chosen outputs equal those of the whole product", "[reference]") {
  const Operands operands = random_operands({.m = 70, .n = 9, .k = 96, .l = 2}, 3);
  const std::vector<Expected> all = reference(operands);
  const std::vector<std::int64_t> chosen{1259, 0, 631, 288, 5, 5};
  const std::vector<Expected> some = reference(operands, chosen);
  for (std::size_t i = 0; i < chosen.size(); ++i) CHECK(some.at(i).value == all.at(chosen[i]).value);
}

TEST_CASE("The bound admits rounding and nothing more", "[reference]") {
  CHECK(needed_error_factor(DType::bf16, {1, 1}, 1 + 0x1p-7F) == 0);
  CHECK(needed_error_factor(DType::bf16, {1, 1}, 1 + 0x1p-6F) == Approx(0x1p17));
  CHECK(needed_error_factor(DType::fp32, {0, 4}, 0x1p-18F) == Approx(16));
  CHECK(std::isinf(needed_error_factor(DType::fp32, {0, 0}, 1e-30F)));
  CHECK(std::isinf(needed_error_factor(DType::fp32, {1, 1}, NAN)));
  CHECK(std::isinf(needed_error_factor(DType::fp32, {NAN, NAN}, 1)));
  CHECK(std::isinf(needed_error_factor(DType::fp32, {INFINITY, INFINITY}, 1)));
  CHECK(needed_error_factor(DType::fp16, {1e6, 1e6}, INFINITY) == 0);
  CHECK(needed_error_factor(DType::fp16, {1e6, 1e6}, -INFINITY) > 1e6);
  CHECK(needed_error_factor(DType::fp16, {6e4, 6e4}, INFINITY) > 1e6);
}

TEST_CASE("A comparison names wrong and unwritten outputs", "[reference]") {
  const Problem problem{.m = 2, .n = 2, .k = 32, .out_dtype = DType::fp16};
  Bytes c(8, kOutputPoison);
  for (int i = 0; i < 3; ++i) store_value(DType::fp16, c.data(), i, 1);
  const std::vector<Expected> want{{1, 1}, {1, 1}, {2, 2}, {NAN, NAN}};
  CHECK_THAT(compare({.problem = problem}, c.data(), want).fault.value_or(""),
             Contains("2 of 4") && Contains("C[0,1,0] is 1, not 2") && Contains("C[0,1,1] is unwritten"));
}

TEST_CASE("Random operands stay within the range of the bound", "[operands]") {
  const DType a_dtype = GENERATE(DType::bf16, DType::fp16, DType::fp4);
  const Op op = a_dtype == DType::fp4 ? GENERATE(Op::mxfp4, Op::nvfp4)
                                      : GENERATE(Op::mxfp4, Op::mxfp4_w4a16, Op::nvfp4, Op::nvfp4_w4a16);
  const Problem problem{.op = op, .m = 20, .n = 50, .k = 512, .a_dtype = a_dtype, .b_scale_layout = Layout::aiter};
  const Operands operands = random_operands(problem, 7, Spread::wide);
  CHECK(operands.b == random_operands(problem, 7, Spread::wide).b);
  CHECK(operands.b != random_operands(problem, 8, Spread::wide).b);
  CHECK(std::ranges::count(operands.b_scale, nan_scale(format_of(op))) ==
        (256 - 50) * blocks_per_row(b_shape(problem)));
  CHECK(std::ranges::all_of(reference(operands), [](const Expected& want) {
    return want.magnitude == 0 || (want.magnitude > 0x1p-119 && want.magnitude < 0x1p124);
  }));
}

TEST_CASE("Wide operands use every scale byte of that range", "[operands]") {
  for (const Op op : {Op::mxfp4, Op::nvfp4}) {
    const Problem problem{.op = op, .m = 1, .n = 200, .k = 4096, .a_dtype = DType::fp4};
    const Bytes scales = random_operands(problem, 1, Spread::wide).b_scale;
    const std::set<int> used(scales.begin(), scales.end());
    CHECK(*used.begin() == (op == Op::mxfp4 ? 2 : 0));
    CHECK(*used.rbegin() == (op == Op::mxfp4 ? 252 : 0x7E));
    CHECK(std::ssize(used) == *used.rbegin() - *used.begin() + 1);
  }
}

}  // namespace
}  // namespace fp4jit::test
