// A loaded variant, ready to be bound to a call's arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <algorithm>

#include "codegen/program.hpp"
#include "core/config.hpp"
#include "device/device.hpp"
#include "kernel/common_call.hpp"
#include "kernel/grouped_call.hpp"

namespace fp4jit {

// Scratch of at least Kernel::workspace_bytes(), aligned to kWorkspaceAlignment.
struct Workspace {
  void* data = nullptr;
  bool zeroed = false;       // its first kCounterBytes are zero; launches leave them so
  void* counters = nullptr;  // if not null, these kCounterBytes stand in for the first
};

// Throws for a null or misaligned pointer or a stride that cannot be honoured. M = 0 needs no pointers.
// Allocates nothing unless it throws. The workspace fields are the dispatcher's to check.
void check_arguments(const Problem& problem, std::int64_t m, const Arguments& arguments);

// Throws unless a caller's workspace is aligned and holds the `needed` bytes.
void check_workspace(const Problem& problem, std::int64_t m, const void* data, std::size_t bytes, std::size_t needed);

class Kernel {
 public:
  // `code_object` is the compiled generate_source(problem, config, target). The device must outlive the kernel.
  Kernel(Device& device, const Problem& problem, const Config& config, std::span<const std::byte> code_object);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const CommonCall& common_call() const { return common_call_; }
  [[nodiscard]] bool uses_workspace() const { return uses_workspace_; }
  [[nodiscard]] std::size_t workspace_bytes(std::int64_t m) const {
    return is_grouped(problem_) ? grouped_workspace_bytes(m) : program_.workspace_bytes(m, problem_.l);
  }

  // Enqueues the product for checked arguments and any M at which the config is legal. Allocates nothing.
  void launch(std::int64_t m, const Arguments& arguments, const Workspace& workspace, Stream stream) const;

  // The same for a grouped product and M > 0: with the memory that the call has, or with all of it from a workspace.
  void launch_grouped(std::int64_t m, const GroupedCall& call, Stream stream) const;
  [[gnu::noinline]] void launch_alone(std::int64_t m, GroupedCall call, void* workspace, Stream stream) const;

 private:
  [[nodiscard, gnu::noinline]] std::size_t grouped_workspace_bytes(std::int64_t m) const;

  // Launches the step that converts A into the workspace, and makes its result the product's A.
  [[gnu::noinline]] void convert_a(const TakenRows& row, KernelArguments& bound, Stream stream) const;

  // A step without workgroups is left out.
  template <typename GroupsOf>
  void launch_steps(std::span<const std::byte> arguments, TmaMatrices a, const GroupsOf& groups_of,
                    Stream stream) const {
    const auto launch = [&](const Step& step, Function function) {
      const auto groups = static_cast<std::uint32_t>(std::min(groups_of(step), step.most_groups));
      if (groups == 0) return;
      a.box_rows = step.tma_rows;
      device_->launch({.function = function,
                       .grid_x = groups,
                       .grid_y = static_cast<std::uint32_t>(problem_.l),
                       .threads = static_cast<std::uint32_t>(step.threads),
                       .dynamic_shared_bytes = static_cast<std::uint32_t>(step.dynamic_shared_bytes),
                       .dependent = step.dependent,
                       .arguments = arguments,
                       .tma = step.tma_rows != 0 ? &a : nullptr},
                      stream);
    };
    for (std::size_t index = 0; index + 1 < functions_.size(); ++index)
      launch(program_.steps[index], functions_[index]);
    launch(program_.steps.back(), functions_.back());
  }

  Device* device_;
  Problem problem_;
  Config config_;
  Program program_;
  bool uses_workspace_;
  CommonCall common_call_;
  std::unique_ptr<Module> module_;
  std::vector<Function> functions_;  // one for each step
};

}  // namespace fp4jit
