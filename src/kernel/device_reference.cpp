#include "kernel/device_reference.hpp"

#include <algorithm>

#include "codegen/utility.hpp"

namespace fp4jit {
namespace {

// In fp32.
Bytes widened_a(const Operands& operands) {
  const Problem& problem = operands.problem;
  Bytes values(bytes_of(DType::fp32, problem.l * problem.m * problem.k));
  WideRow row;
  std::int64_t index = 0;
  for (std::int64_t line = 0; line < problem.l * problem.m; ++line) {
    widen_a(operands, line / problem.m, line % problem.m, row);
    for (const double value : row) store_value(DType::fp32, values.data(), index++, static_cast<float>(value));
  }
  return values;
}

}  // namespace

DeviceReference::DeviceReference(Device& device, Compiler& compiler, const Operands& operands,
                                 const Arguments& arguments, Stream stream)
    : device_(&device),
      problem_(operands.problem),
      module_(device.load(*compiler.compile(reference_source(problem_), device.info().target))),
      sums_(device, problem_.l * problem_.m * problem_.n * sizeof(ReferenceSums)),
      doubts_(device, sizeof(unsigned int)) {
  arguments_ = {.a = fp4_buffers(a_shape(problem_), arguments.a, arguments.a_scale),
                .b = fp4_buffers(b_shape(problem_), arguments.b, arguments.b_scale),
                .sums = reinterpret_cast<ReferenceSums*>(sums_.data()),
                .doubts = reinterpret_cast<unsigned int*>(doubts_.data()),
                .m = static_cast<int>(problem_.m),
                .n = static_cast<int>(problem_.n),
                .k = static_cast<int>(problem_.k),
                .alpha = operands.alpha,
                .tolerance = static_cast<float>(error_factor(problem_, operands.spread) * 0x1p-24)};
  // The host quantises A, so that a fault in the device's quantiser cannot hide in both products.
  Buffer a_codes;
  Buffer a_scales;
  if (problem_.op == Op::mxfp4_w4a8) {
    a_codes = Buffer(device, widened_a(operands));
    arguments_.a.codes = kernel_pointer(a_codes.data());
  } else if (a_encoding_of(problem_) == AEncoding::quantised) {
    const Fp4Tensor a = quantised_a(operands);
    a_codes = Buffer(device, a.codes);
    a_scales = Buffer(device, a.scales);
    arguments_.a = fp4_buffers(a.shape, a_codes.data(), a_scales.data());
  }
  launch("fp4jit_reference", stream);
  device.synchronize(stream);
}

bool DeviceReference::plainly_accepts(const void* c, Stream stream) {
  arguments_.c = static_cast<const unsigned char*>(c);
  device_->fill(doubts_.data(), 0, doubts_.size(), stream);
  launch("fp4jit_screen", stream);
  device_->synchronize(stream);
  return doubts_.download() == Bytes(doubts_.size());
}

std::vector<Expected> DeviceReference::download() const {
  std::vector<ReferenceSums> sums(sums_.size() / sizeof(ReferenceSums));
  device_->download(sums.data(), sums_.data(), sums_.size());
  std::vector<Expected> expected(sums.size());
  std::ranges::transform(sums, expected.begin(), [](auto sum) { return Expected{sum.value, sum.magnitude}; });
  return expected;
}

void DeviceReference::launch(const char* kernel, Stream stream) {
  const std::int64_t tiles = ceil_div(problem_.m, kReferenceRows) * ceil_div(problem_.n, kReferenceColumns);
  device_->launch({.function = module_->function(kernel, 0),
                   .grid_x = static_cast<std::uint32_t>(tiles),
                   .grid_y = static_cast<std::uint32_t>(problem_.l),
                   .threads = kUtilityThreads,
                   .arguments = std::as_bytes(std::span(&arguments_, 1))},
                  stream);
}

}  // namespace fp4jit
