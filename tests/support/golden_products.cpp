#include "support/golden_products.hpp"

#include <cmath>
#include <cstring>

#include "support/golden.hpp"

namespace fp4jit::test {
namespace {

Op op_of(const GoldenCase& golden) {
  if (golden.kind == "a4w4") return Op::mxfp4;
  if (golden.kind == "w4a16") return Op::mxfp4_w4a16;
  return golden.kind == "nvfp4_w4a16" ? Op::nvfp4_w4a16 : Op::nvfp4;
}

// The first `kept` bytes of each batch.
Bytes first_of_each(const Bytes& bytes, std::int64_t batches, std::size_t kept) {
  Bytes result(kept);
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    std::memcpy(result.data() + batch * (kept / batches), bytes.data() + batch * (bytes.size() / batches),
                kept / batches);
  }
  return result;
}

GoldenProduct product_in(const GoldenCase& golden, Layout layout, bool a_is_fp4) {
  const std::string suffix = layout == Layout::aiter ? "_shuffled" : layout == Layout::blocked ? "_blocked" : "";
  const NpyArray c = golden.array("c");
  const Problem problem{.op = op_of(golden),
                        .m = golden.size("m"),
                        .n = golden.size("n"),
                        .k = golden.size("k"),
                        .l = golden.size("l"),
                        .a_dtype = a_is_fp4 ? DType::fp4 : DType::bf16,
                        .out_dtype = c.type == NpyType::float16 ? DType::fp16 : DType::bf16,
                        .b_layout = layout == Layout::aiter ? layout : Layout::plain,
                        .b_scale_layout = layout,
                        .a_scale_layout = a_is_fp4 ? layout : Layout::plain};
  Operands padded{.problem = problem,
                  .a = golden.bytes(a_is_fp4 ? "a_q" : "a"),
                  .b = golden.bytes(layout == Layout::aiter ? "b_q_shuffled" : "b_q"),
                  .b_scale = golden.bytes("b_s" + suffix),
                  .alpha = golden.factor("alpha") * golden.factor("global_scale")};
  if (a_is_fp4 && layout == Layout::aiter) {
    const Fp4Tensor plain{{Format::mxfp4, problem.m, problem.k}, padded.a, golden.bytes("a_s")};
    padded.a_scale = repacked(plain, Layout::plain, layout).scales;
    poison_padding(a_shape(problem), padded.a_scale);
  } else if (a_is_fp4) {
    padded.a_scale = golden.bytes("a_s" + suffix);
  }

  Operands operands = padded;
  operands.b = first_of_each(padded.b, problem.l, code_buffer_bytes(b_shape(problem)));
  operands.b_scale = first_of_each(padded.b_scale, problem.l, scale_buffer_bytes(b_shape(problem)));
  std::vector<double> exact(c.count());
  std::memcpy(exact.data(), golden.bytes("c_f64").data(), exact.size() * sizeof(double));
  return {golden.name + suffix + (a_is_fp4 ? " with FP4 A" : ""),
          operands,
          c.data,
          exact,
          golden.params.at("rtol"),
          padded};
}

}  // namespace

std::vector<GoldenProduct> golden_products(std::string_view kind) {
  std::vector<GoldenProduct> products;
  for (const GoldenCase& golden : golden_cases(kind)) {
    std::vector<Layout> layouts{Layout::plain};
    if (golden.has("b_s_shuffled")) layouts.push_back(Layout::aiter);
    if (golden.has("b_s_blocked")) layouts.push_back(Layout::blocked);
    for (const Layout layout : layouts) {
      if (golden.has("a")) products.push_back(product_in(golden, layout, false));
      if (golden.has("a_q")) products.push_back(product_in(golden, layout, true));
    }
  }
  return products;
}

std::int64_t count_beyond_tolerance(DType dtype, const Bytes& got, const Bytes& want, double tolerance) {
  std::int64_t count = 0;
  for (std::int64_t i = 0, total = std::ssize(want) / bytes_of(dtype, 1); i < total; ++i) {
    const double found = load_value(dtype, got.data(), i);
    const double wanted = load_value(dtype, want.data(), i);
    const bool close = std::isfinite(wanted) && std::abs(found - wanted) <= tolerance * (1 + std::abs(wanted));
    if (found != wanted && !close) ++count;
  }
  return count;
}

}  // namespace fp4jit::test
