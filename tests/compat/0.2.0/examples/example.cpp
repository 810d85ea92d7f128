// Quantises weights, tunes one shape into a database, dispatches it from there and checks the result.
//
//   example_cpp DEVICE DATABASE     as in: example_cpp sim tuned.json
#include <cmath>
#include <cstdint>
#include <fp4jit/fp4jit.hpp>
#include <fp4jit/tensors.hpp>
#include <iostream>
#include <random>
#include <vector>

constexpr std::int64_t kM = 4, kN = 64, kK = 256;

template <typename T>
fp4jit::Memory on_device(const fp4jit::Handle& handle, const std::vector<T>& values) {
  fp4jit::Memory memory(handle, values.size() * sizeof(T));
  memory.upload(values.data(), memory.size());
  return memory;
}

// MXFP4 holds the integers from -4 to 4 exactly, so the product can be checked exactly.
std::vector<float> small_integers(std::int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

struct Quantised {
  fp4jit::Memory codes, scales;
  fp4jit::Fp4Shape shape;
};

Quantised quantise(const fp4jit::Handle& handle, const std::vector<float>& values, fp4jit::Layout layout) {
  const fp4jit::Fp4Shape wanted{.rows = std::ssize(values) / kK, .k = kK, .layout = layout, .scale_layout = layout};
  const fp4jit::Memory input = on_device(handle, values);
  const fp4jit::Memory codes(handle, fp4jit::code_buffer_bytes(wanted));
  const fp4jit::Memory scales(handle, fp4jit::scale_buffer_bytes(wanted));
  const fp4jit::Fp4Shape shape =
      fp4jit::quantize(handle, wanted, input.data(), codes.data(), scales.data(), {.dtype = fp4jit::DType::fp32});
  handle.synchronize();
  return {codes, scales, shape};
}

bool run(const char* device, const char* database) {
  const fp4jit::Handle tuner({.device = device, .databases = {database}, .tune = true, .tune_seconds = 2});
  std::mt19937 random;
  const std::vector<float> activations = small_integers(kM * kK, random), weights = small_integers(kN * kK, random);
  const Quantised a = quantise(tuner, activations, fp4jit::Layout::plain);
  const Quantised b = quantise(tuner, weights, fp4jit::Layout::native);
  const fp4jit::Problem problem{.m = kM,
                                .n = kN,
                                .k = kK,
                                .a_dtype = fp4jit::DType::fp4,
                                .out_dtype = fp4jit::DType::fp32,
                                .b_layout = b.shape.layout,
                                .b_scale_layout = b.shape.scale_layout};
  tuner.warm_up(problem, kM);

  // As a later process would: this handle only reads the database.
  const fp4jit::Handle handle({.device = device, .databases = {database}});
  const fp4jit::Explanation choice = handle.explain(problem);
  std::cout << choice.config << ": " << choice.reason << '\n';

  std::vector<float> result(kM * kN, NAN);
  const fp4jit::Memory c = on_device(handle, result);
  handle.gemm(problem, {.a = a.codes.data(),
                        .a_scale = a.scales.data(),
                        .b = b.codes.data(),
                        .b_scale = b.scales.data(),
                        .c = c.data()});
  handle.synchronize();
  c.download(result.data(), c.size());

  for (std::int64_t at = 0; at < kM * kN; ++at) {
    float sum = 0;
    for (std::int64_t k = 0; k < kK; ++k) sum += activations[at / kN * kK + k] * weights[at % kN * kK + k];
    if (result[at] != sum) return false;
  }
  return choice.origin == fp4jit::Origin::exact;
}

int main(int count, char** words) try {
  if (count != 3) {
    std::cerr << "usage: example_cpp DEVICE DATABASE\n";
    return 2;
  }
  const bool right = run(words[1], words[2]);
  std::cout << (right ? "tuned, dispatched and right" : "wrong, or not from the database") << '\n';
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
