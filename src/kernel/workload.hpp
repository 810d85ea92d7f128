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

// Operands on a device, in copies that share their outputs. A check judges those of copy 0.
class CheckedOperands {
 public:
  virtual ~CheckedOperands() = default;
  [[nodiscard]] virtual int copies() const = 0;

  // Fills the outputs with kOutputPoison. Call it before each run that is checked.
  virtual void poison(Stream stream) const = 0;

  // Waits for the stream, and says what is wrong with the outputs, if anything. `least_share` below 1 is for a run of
  // only some tiles.
  virtual std::optional<std::string> check(Stream stream, double least_share = 1.0) = 0;
};

// For a product with neither a grouping nor an activation.
class Workload : public CheckedOperands {
 public:
  // For a valid problem with M > 0. The device and the compiler must outlive the workload.
  Workload(Device& device, Compiler& compiler, const Problem& problem, const WorkloadOptions& options = {});
  ~Workload() override;

  [[nodiscard]] const Operands& operands() const;
  [[nodiscard]] int copies() const override;

  // Dense, and without a workspace. `copy` wraps around. Every copy gives the same result in the same C.
  [[nodiscard]] Arguments arguments(int copy = 0) const;

  void poison(Stream stream) const override;

  // The first check computes the reference. What a run of only some tiles wrote must include the first output, the
  // last, and at least `least_share` of all.
  std::optional<std::string> check(Stream stream, double least_share = 1.0) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fp4jit
