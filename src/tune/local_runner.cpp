#include <array>
#include <map>

#include "base/error.hpp"
#include "device/buffer.hpp"
#include "kernel/kernel.hpp"
#include "tune/rig.hpp"
#include "tune/search.hpp"
#include "tune/trial.hpp"

namespace fp4jit {
namespace {

constexpr std::uint8_t kScratchPoison = 0xFF;
constexpr std::int64_t kHarshRows = 24;
constexpr std::array<std::pair<Spread, std::string_view>, 3> kHarshData{
    {{Spread::wide, "wide-range"}, {Spread::outliers, "outlier-heavy"}, {Spread::positive, "all-positive"}}};

class LocalRunner final : public TrialRunner {
 public:
  LocalRunner(Device& device, Compiler& compiler) : device_(device), compiler_(compiler) {}

  void start(const Problem& problem) override {
    problem_ = problem;
    finalists_.clear();
    harsh_rigs_.clear();
    witness_.reset();
    workspace_ = {};
    build_operands();
  }

  Measurement screen(const Candidate& candidate, double rival_us) override {
    return guarded([&]() -> Measurement {
      Kernel kernel(device_, problem_, candidate.config, *candidate.code);
      if (auto fault = rig_->check(prepare(kernel, *rig_, problem_.m))) return {Outcome::wrong, 0, std::move(*fault)};
      Measurement result = rig_->time(prepare(kernel, *rig_, problem_.m), {.rival_us = rival_us});
      if (result.outcome == Outcome::ok && result.us <= kFinalistMargin * rival_us) {
        if (auto fault = check_on_harsh_data(kernel)) return {Outcome::wrong, 0, std::move(*fault)};
      }
      if (result.outcome == Outcome::ok && !witness_) witness_.emplace(std::move(kernel));
      return result;
    });
  }

  Measurement time(const Candidate& candidate) override {
    return guarded([&] {
      const auto kernel =
          finalists_.try_emplace(candidate.config, device_, problem_, candidate.config, *candidate.code);
      return rig_->time(prepare(kernel.first->second, *rig_, problem_.m));
    });
  }

 private:
  void build_operands() {
    rig_.reset();
    rig_ = std::make_unique<Rig>(device_, compiler_, problem_);
  }

  // What FP8 tensor cores lose depends on the data, so variants that may use them meet the worst kinds, on a few rows.
  std::optional<std::string> check_on_harsh_data(const Kernel& kernel) {
    if (!has_fp8_bound(problem_)) return std::nullopt;
    const Problem few = at_m(problem_, std::min(problem_.m, kHarshRows));
    for (const auto& [spread, name] : kHarshData) {
      Rig& rig = harsh_rigs_.try_emplace(spread, device_, compiler_, few, spread).first->second;
      if (auto fault = rig.check(prepare(kernel, rig, few.m))) return fmt::format("on {} data, {}", name, *fault);
    }
    return std::nullopt;
  }

  // Resets the scratch, so that no variant profits or suffers from what another left there.
  Contestant prepare(const Kernel& kernel, const Rig& rig, std::int64_t m) {
    if (const std::size_t bytes = kernel.workspace_bytes(m); bytes != 0) {
      if (workspace_.size() < bytes) {
        workspace_ = {};
        workspace_ = Buffer(device_, bytes);
      }
      device_.fill(workspace_.data(), kScratchPoison, bytes, rig.stream());
      device_.fill(workspace_.data(), 0, kCounterBytes, rig.stream());
    }
    const auto call = [this, &kernel, &rig, m](const Arguments& arguments, Stream stream) {
      if (!is_routed(problem_)) return kernel.launch(m, arguments, {workspace_.data(), true}, stream);
      kernel.launch_alone(m, {.arguments = arguments, .routing = rig.routing()}, workspace_.data(), stream);
    };
    const Step& product = kernel.program().product();
    return {call, static_cast<int>(product.groups.per_tile), product.kernel};
  }

  Measurement guarded(const std::function<Measurement()>& trial) {
    try {
      if (!rig_) build_operands();
      Measurement result = trial();
      // A wrong kernel may have written over the operands, which would condemn all that follow.
      if (result.outcome == Outcome::wrong && (!witness_ || rig_->check(prepare(*witness_, *rig_, problem_.m))))
        rig_.reset();
      return result;
    } catch (const Error& error) {
      return {Outcome::faulted, 0, error.what()};
    }
  }

  Device& device_;
  Compiler& compiler_;
  Problem problem_;
  std::unique_ptr<Rig> rig_;
  std::map<Spread, Rig> harsh_rigs_;
  Buffer workspace_;
  std::optional<Kernel> witness_;  // the first kernel that passed
  std::map<Config, Kernel> finalists_;
};

}  // namespace

std::unique_ptr<TrialRunner> make_local_runner(Device& device, Compiler& compiler) {
  return std::make_unique<LocalRunner>(device, compiler);
}

}  // namespace fp4jit
