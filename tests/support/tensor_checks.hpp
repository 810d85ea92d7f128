// Checks that hold for the host and the device forms of fp4jit/tensors.hpp alike.
#pragma once

#include <functional>
#include <string>

#include "core/tensors.hpp"
#include "support/golden.hpp"

namespace fp4jit::test {

struct TensorFunctions {
  std::function<Fp4Tensor(const Fp4Shape&, const Bytes& values, const QuantiseOptions&)> quantise;
  std::function<Bytes(const Fp4Tensor&, const DequantiseOptions&)> dequantise;
  std::function<Fp4Tensor(const Fp4Tensor&, const RepackOptions&)> repack;
};

// Their outputs are poisoned first.
TensorFunctions host_functions();

// "" for equal bytes, else where they first differ.
std::string first_difference(const Bytes& got, const Bytes& want);

void check_known_quantisations(const TensorFunctions& functions);
void check_golden_quantisations(const TensorFunctions& functions);
void check_golden_layouts(const TensorFunctions& functions);

}  // namespace fp4jit::test
