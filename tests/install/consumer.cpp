// Quantises weights, multiplies, and checks the result, with the installed headers and library alone.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fp4jit/fp4jit.hpp>
#include <fp4jit/tensors.hpp>
#include <vector>

namespace {

fp4jit::Memory bf16_filled(const fp4jit::Handle& handle, std::size_t count, std::uint16_t bits) {
  const std::vector<std::uint16_t> values(count, bits);
  fp4jit::Memory memory(handle, 2 * count);
  memory.upload(values.data(), memory.size());
  return memory;
}

bool product_is_right(const fp4jit::Handle& handle) {
  constexpr int kM = 4;
  constexpr int kN = 32;
  constexpr int kK = 128;
  const fp4jit::Memory activations = bf16_filled(handle, std::size_t{kM} * kK, 0x3FC0);  // 1.5
  const fp4jit::Memory weights = bf16_filled(handle, std::size_t{kN} * kK, 0xC000);      // -2

  const fp4jit::Fp4Shape wanted{
      .rows = kN, .k = kK, .layout = fp4jit::Layout::native, .scale_layout = fp4jit::Layout::native};
  const fp4jit::Memory codes(handle, fp4jit::code_buffer_bytes(wanted));
  const fp4jit::Memory scales(handle, fp4jit::scale_buffer_bytes(wanted));
  const fp4jit::Fp4Shape shape = fp4jit::quantise(handle, wanted, weights.data(), codes.data(), scales.data());

  std::vector<float> result(std::size_t{kM} * kN);
  const fp4jit::Memory c(handle, sizeof(float) * result.size());
  handle.gemm({.m = kM,
               .n = kN,
               .k = kK,
               .out_dtype = fp4jit::DType::fp32,
               .b_layout = shape.layout,
               .b_scale_layout = shape.scale_layout},
              {.a = activations.data(), .b = codes.data(), .b_scale = scales.data(), .c = c.data()});
  handle.synchronize();
  c.download(result.data(), c.size());
  return std::ranges::all_of(result, [](float value) { return value == -3 * kK; });
}

}  // namespace

int main(int count, char** words) {
  try {
    if (product_is_right(fp4jit::Handle({.device = count > 1 ? words[1] : "auto"}))) return 0;
    std::fputs("the product is wrong\n", stderr);
  } catch (const fp4jit::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
