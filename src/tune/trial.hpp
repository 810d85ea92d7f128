// Trying one variant: what can come of it, and the interface of whatever runs it.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "core/config.hpp"
#include "device/device.hpp"
#include "jit/compiler.hpp"

namespace fp4jit {

enum class Outcome {
  ok,
  illegal,         // asked for by name, but why_illegal refuses it
  compile_failed,  // the compiler refused it, crashed or hung
  faulted,         // the device or the simulator reported an error, or the process died
  hung,
  wrong,  // its result is outside the error bound
};

std::string_view name_of(Outcome outcome);

struct Measurement {
  Outcome outcome = Outcome::ok;
  double us = 0;
  std::string error;
};

struct Candidate {
  Config config;
  std::shared_ptr<const CodeObject> code;
};

// Runs variants of one problem on operands of its own. A variant's failure is a result, never an exception.
class TrialRunner {
 public:
  virtual ~TrialRunner() = default;

  // Builds the operands, and forgets the previous problem's variants.
  virtual void start(const Problem& problem) = 0;
  // Checks the variant's result, then times it. One that is clearly slower than `rival_us` is timed only roughly.
  virtual Measurement screen(const Candidate& candidate, double rival_us) = 0;
  // One more timing of a variant that passed screen().
  virtual Measurement time(const Candidate& candidate) = 0;
};

inline constexpr double kNoRival = std::numeric_limits<double>::infinity();

// Runs them in this process, on a private stream. The device must outlive the runner.
std::unique_ptr<TrialRunner> make_local_runner(Device& device, Compiler& compiler);

}  // namespace fp4jit
