// Every golden product, in each layout that it has, through the public interface.
#include "codegen/generate.hpp"
#include "harness.hpp"
#include "support/golden_products.hpp"
#include "support/test.hpp"

namespace fp4jit::test {
namespace {

Bytes multiply(const Operands& operands) {
  const Problem& problem = operands.problem;
  const Buffer a(device(), operands.a);
  const Buffer a_scale(device(), operands.a_scale);
  const Buffer b(device(), operands.b);
  const Buffer b_scale(device(), operands.b_scale);
  const Buffer c(device(), Bytes(bytes_of(problem.out_dtype, problem.l * problem.m * problem.n), kOutputPoison));
  handle().gemm(problem, {.a = a.data(),
                          .a_scale = a_scale.data(),
                          .b = b.data(),
                          .b_scale = b_scale.data(),
                          .c = c.data(),
                          .alpha = operands.alpha,
                          .b_strides = {.batch = std::ssize(operands.b) / problem.l,
                                        .scale_batch = std::ssize(operands.b_scale) / problem.l}});
  handle().synchronize();
  return c.download();
}

void check_golden_products(std::string_view kind) {
  const std::vector<GoldenProduct> products = golden_products(kind);
  std::vector<std::string> sources;
  for (const GoldenProduct& golden : products) {
    const Problem& problem = golden.operands.problem;
    sources.push_back(generate_source(problem, parse_config(handle().explain(problem).config), target()));
  }
  compile_ahead(sources);

  for (const GoldenProduct& golden : products) {
    const Problem& problem = golden.operands.problem;
    CAPTURE(golden.name, handle().explain(problem).config);
    const Bytes c = multiply(golden.padded);
    CHECK(count_beyond_tolerance(problem.out_dtype, c, golden.c, golden.tolerance) == 0);
    CHECK_THAT(compare(golden.operands, c.data(), reference(golden.operands)).fault.value_or(""), Catch::Equals(""));
  }
}

TEST_CASE("Golden mxfp4 products", "[golden][mxfp4]") { check_golden_products("a4w4"); }
TEST_CASE("Golden mxfp4-w4a16 products", "[golden][mxfp4-w4a16]") { check_golden_products("w4a16"); }
TEST_CASE("Golden nvfp4 GEMMs", "[golden][nvfp4]") { check_golden_products("nvfp4_gemm"); }
TEST_CASE("Golden nvfp4 GEMVs", "[golden][nvfp4]") { check_golden_products("nvfp4_gemv"); }
TEST_CASE("Golden nvfp4-w4a16 products", "[golden][nvfp4-w4a16]") { check_golden_products("nvfp4_w4a16"); }

}  // namespace
}  // namespace fp4jit::test
