// The inputs of one product on the host, and seeded random ones.
#pragma once

#include <cstdint>

#include "core/numbers.hpp"
#include "core/random.hpp"
#include "core/tensors.hpp"

namespace fp4jit {

enum class Spread {
  ordinary,  // standard normal activations, all codes, scales within a few binades
  wide,      // scales and activations over the range in which the error bound applies
  outliers,  // as ordinary, but a few columns of 16-bit or FP8 activations are 200 times as large
  positive,  // as ordinary, without any sign
};

// Dense, in the problem's layouts, with all their padding.
struct Operands {
  Problem problem;
  Bytes a;
  Bytes a_scale;  // empty unless A is FP4 or FP8
  Bytes b;
  Bytes b_scale;
  Bytes bias;  // empty, or n values of bias_dtype
  DType bias_dtype = DType::fp32;
  float alpha = 1.0F;
  float a_global_scale = 1.0F;
  std::vector<float> column_alpha;  // empty, or n values
  Spread spread = Spread::wide;     // unless they are known to be milder
};

// The FP4 form of each operand: A's is what it arrives as or is quantised to.
Fp4Shape a_shape(const Problem& problem);
Fp4Shape b_shape(const Problem& problem);

// A as the call quantises it to FP4.
Fp4Tensor quantised_a(const Operands& operands);

// For a valid problem. Padding holds NaN. There is no bias, and alpha is A's global scale.
Operands random_operands(const Problem& problem, std::uint64_t seed, Spread spread = Spread::ordinary);

// `count` standard normal values of bf16, fp16 or fp32.
Bytes random_normal_values(Random& random, DType dtype, std::int64_t count);

}  // namespace fp4jit
