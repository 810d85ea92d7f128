// Runs kernel variants on FP4JIT_TEST_DEVICE and holds them to the host reference.
//
//   FP4JIT_TEST_SAMPLES   variants that each property test draws
//   FP4JIT_TEST_SEED      draws other ones
//   FP4JIT_TEST_ONLY      words that a case's description must all hold, as in "#12" or "nvfp4 split=4"
//   FP4JIT_TEST_VERBOSE   prints each description before its run
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/config.hpp"
#include "core/reference.hpp"
#include "fp4jit/fp4jit.hpp"
#include "kernel/kernel.hpp"
#include "placement.hpp"
#include "support/devices.hpp"

namespace fp4jit::test {

inline constexpr std::array kFp8Rules{Rule::token, Rule::rceil, Rule::static_scale, Rule::floor};

struct Case {
  Problem problem;
  Config config;
  Spread spread = Spread::ordinary;
  Placement placement;
  float alpha = 1;  // multiplies that of the operands
  std::optional<DType> bias;
  std::function<void(Operands&)> edit;  // changes the random operands
  double tolerance = 0;                 // a task's, which must hold beside the error bound
  std::string label;
  std::uint64_t seed = 1;
};

// A case on the device, with its workspace full of NaN.
class Run {
 public:
  explicit Run(const Case& spec);

  // Poisons C and launches. The workspace is as the last launch left it.
  Bytes execute();
  // What is wrong with an output, if anything.
  [[nodiscard]] std::optional<std::string> judge(const Bytes& c) const;

 private:
  const Case& spec_;
  Operands operands_;
  PlacedOperands placed_;
  Kernel kernel_;
  Buffer workspace_;
  bool launched_ = false;
};

// Any kind of case.
struct Job {
  std::string description;
  std::vector<std::pair<Problem, Config>> variants;
  std::function<std::optional<std::string>()> check;
};

// As check_cases. Returns how many were selected.
std::size_t check_jobs(const std::vector<Job>& jobs);

// Compiles in parallel, then calls `check` for each case. A fault that it returns or throws fails the test, which goes
// on.
using Check = std::function<std::optional<std::string>(const Case&)>;
void check_cases(const std::vector<Case>& cases, const Check& check);

// The usual check: one launch, judged.
void check_cases(const std::vector<Case>& cases);

// Fills the compiler's cache, in parallel. Failures are left to whoever uses the source.
void compile_ahead(const std::vector<std::string>& sources);

// The public interface on the same device and compiler.
const Handle& handle();

const Target& target();
bool on_gpu();
std::uint64_t test_seed();
// FP4JIT_TEST_SAMPLES, else this many on the simulator and four times as many on a GPU.
int sample_count(int on_simulator);

// Chooses variants so that, over its life, each family and each value of each knob turns up about equally often.
class VariantSampler {
 public:
  using Filter = std::function<bool(const Config&)>;

  explicit VariantSampler(std::uint64_t seed) : random_(seed) {}

  Config any(const Problem& problem);
  std::vector<Config> one_per_family(const Problem& problem, const Filter& filter = {});
  // Nothing if the pool is empty.
  std::optional<Config> among(const std::vector<Config>& pool);

 private:
  Random random_;
  std::map<std::string, int> uses_;
};

// Collects cases, choosing their variants.
class Cases {
 public:
  void add_any(Case spec) {
    spec.config = sampler_.any(spec.problem);
    list.push_back(std::move(spec));
  }

  void add_each_family(Case spec, const VariantSampler::Filter& filter = {}) {
    for (const Config& config : sampler_.one_per_family(spec.problem, filter)) {
      spec.config = config;
      list.push_back(spec);
    }
  }

  std::vector<Case> list;

 private:
  VariantSampler sampler_{test_seed()};
};

// The tuner's candidates, and those for larger problems that are legal for this one, as a database may lend them.
std::vector<Config> legal_variants(const Problem& problem);

}  // namespace fp4jit::test
