#include <map>

#include "device/buffer.hpp"
#include "kernel/kernel.hpp"
#include "tune/rig.hpp"
#include "tune/trial.hpp"

namespace fp4jit {
namespace {

constexpr std::uint8_t kScratchPoison = 0xFF;

class LocalRunner final : public TrialRunner {
 public:
  LocalRunner(Device& device, Compiler& compiler) : device_(device), compiler_(compiler) {}

  void start(const Problem& problem) override {
    problem_ = problem;
    finalists_.clear();
    witness_.reset();
    workspace_ = {};
    build_operands();
  }

  Measurement screen(const Candidate& candidate, double rival_us) override {
    return guarded([&]() -> Measurement {
      Kernel kernel(device_, problem_, candidate.config, *candidate.code);
      if (auto fault = rig_->check(prepare(kernel))) return {Outcome::wrong, 0, std::move(*fault)};
      Measurement result = rig_->time(prepare(kernel), {.rival_us = rival_us});
      if (result.outcome == Outcome::ok && !witness_) witness_.emplace(std::move(kernel));
      return result;
    });
  }

  Measurement time(const Candidate& candidate) override {
    return guarded([&] {
      const auto kernel =
          finalists_.try_emplace(candidate.config, device_, problem_, candidate.config, *candidate.code);
      return rig_->time(prepare(kernel.first->second));
    });
  }

 private:
  void build_operands() {
    rig_.reset();
    rig_ = std::make_unique<Rig>(device_, compiler_, problem_);
  }

  // Resets the scratch, so that no variant profits or suffers from what another left there.
  Contestant prepare(const Kernel& kernel) {
    if (const std::size_t bytes = kernel.workspace_bytes(problem_.m); bytes != 0) {
      if (workspace_.size() < bytes) {
        workspace_ = {};
        workspace_ = Buffer(device_, bytes);
      }
      device_.fill(workspace_.data(), kScratchPoison, bytes, rig_->stream());
      device_.fill(workspace_.data(), 0, kCounterBytes, rig_->stream());
    }
    const auto call = [this, &kernel](const Arguments& arguments, Stream stream) {
      if (!is_routed(problem_)) return kernel.launch(problem_.m, arguments, {workspace_.data(), true}, stream);
      kernel.launch_alone(problem_.m, {.arguments = arguments, .routing = rig_->routing()}, workspace_.data(), stream);
    };
    const Step& product = kernel.program().product();
    return {call, static_cast<int>(product.groups.per_tile), product.kernel};
  }

  Measurement guarded(const std::function<Measurement()>& trial) {
    try {
      if (!rig_) build_operands();
      Measurement result = trial();
      // A wrong kernel may have written over the operands, which would condemn all that follow.
      if (result.outcome == Outcome::wrong && (!witness_ || rig_->check(prepare(*witness_)))) rig_.reset();
      return result;
    } catch (const Error& error) {
      return {Outcome::faulted, 0, error.what()};
    }
  }

  Device& device_;
  Compiler& compiler_;
  Problem problem_;
  std::unique_ptr<Rig> rig_;
  Buffer workspace_;
  std::optional<Kernel> witness_;  // the first kernel that passed
  std::map<Config, Kernel> finalists_;
};

}  // namespace

std::unique_ptr<TrialRunner> make_local_runner(Device& device, Compiler& compiler) {
  return std::make_unique<LocalRunner>(device, compiler);
}

}  // namespace fp4jit
