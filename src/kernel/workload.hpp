// Random operands on a device, and the judge of what a kernel makes of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/operands.hpp"
#include "device/device.hpp"
#include "jit/compiler.hpp"

namespace fp4jit {

struct WorkloadOptions {
  std::uint64_t seed = 1;
  Spread spread = Spread::ordinary;
  // The weights (A, where N = 1 and A is FP4) and their scales are copied until the copies hold this many bytes,
  // so that launches which take them in turn find none in a cache.
  std::size_t rotation_bytes = 0;
  int max_copies = 1024;
  // Where the reference is computed. Default: on the device, unless it is simulated.
  std::optional<bool> reference_on_device;
};

class Workload {
 public:
  // For a valid problem with M > 0. The device and the compiler must outlive the workload.
  Workload(Device& device, Compiler& compiler, const Problem& problem, const WorkloadOptions& options = {});
  ~Workload();

  [[nodiscard]] const Operands& operands() const;
  [[nodiscard]] int copies() const;

  // Dense, and without a workspace. `copy` wraps around. Every copy gives the same result in the same C.
  [[nodiscard]] Arguments arguments(int copy = 0) const;

  // Fills C with kOutputPoison. Call it before each run that is checked.
  void poison(Stream stream) const;

  // Waits for the stream, and says what is wrong with C, if anything. The first check computes the reference.
  // `least_share` below 1 is for a run of only some tiles: what it wrote is compared, and must include the first
  // output, the last, and at least that share of all.
  std::optional<std::string> check(Stream stream, double least_share = 1.0);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fp4jit
