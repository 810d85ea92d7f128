// Code objects and launches.
#include <algorithm>

#include "sim/runtime/state.hpp"

namespace fp4jit::sim {
namespace {

struct LoadedModule {
  std::shared_ptr<const Program> program;
  int device;
  std::mutex mutex;
  std::map<const KernelInfo*, hipFunction_t> functions;
};

struct LoadedKernel {
  std::weak_ptr<const Program> program;
  const KernelInfo* info;
  int device;
};

using Modules = Registry<LoadedModule>;
using Kernels = Registry<LoadedKernel>;

std::string disassemble(std::span<const std::byte> code) {
  const ThreadState& thread = this_thread();
  if (thread.disassembler == nullptr) fault("no disassembler has been set");
  std::string listing;
  const Reply append = [](void* receiver, const char* text, std::size_t length) {
    static_cast<std::string*>(receiver)->append(text, length);
  };
  if (!thread.disassembler(thread.disassembler_context, code.data(), code.size(), append, &listing))
    fault("{}", listing);
  return listing;
}

std::vector<std::byte> packed_arguments(void** extra) {
  if (extra == nullptr) return {};
  require(extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE &&
              extra[4] == HIP_LAUNCH_PARAM_END,
          hipErrorInvalidValue, "`extra` must hold a pointer, a size and the end mark, in that order");
  const auto* bytes = static_cast<const std::byte*>(extra[1]);
  return {bytes, bytes + *static_cast<const std::size_t*>(extra[3])};
}

void require_launchable(const Dispatch& dispatch) {
  constexpr u64 kMaxThreads = kMaxWaves * kLanes;
  for (int axis = 0; axis < 3; ++axis) {
    const u64 threads = u64{dispatch.grid[axis]} * dispatch.block[axis];
    require(threads != 0 && threads >> 32 == 0 && dispatch.block[axis] <= kMaxThreads, hipErrorInvalidConfiguration,
            "each axis needs from 1 to 2^32 - 1 threads");
  }
  require(dispatch.threads() <= kMaxThreads, hipErrorInvalidConfiguration, "a workgroup has at most 1024 threads");
  require(dispatch.dynamic_lds_bytes <= chip::kLdsBytes && workgroups_per_cu(dispatch) != 0,
          hipErrorLaunchOutOfResources, "the workgroup needs more registers or LDS than a compute unit has");
}

double run(const LoadedKernel& kernel, const Dispatch& dispatch, bool timed) {
  const auto program = kernel.program.lock();
  require(program != nullptr, hipErrorInvalidHandle, "the kernel's module has been unloaded");
  ThreadState& thread = this_thread();
  ++thread.launch.seed;
  LaunchOptions options = thread.launch;
  const bool is_other = !thread.sampled_kernel.empty() && thread.sampled_kernel != kernel.info->name;
  if (is_other) {
    const bool surveyed = thread.spared_kernel.empty() || thread.spared_kernel == kernel.info->name;
    options.runs = options.leading_runs = surveyed ? thread.feeders : 0;
    options.run_length = 1;
    options.surveys = true;
  }
  options.timed = timed || options.runs != 0;
  const Counters counters = launch(dispatch, options).counters;
  if (!is_other) thread.last_launch = counters;
  return counters.us;
}

}  // namespace
}  // namespace fp4jit::sim

using namespace fp4jit::sim;

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const auto load = [&] {
    require_no_capture();
    require(image != nullptr, hipErrorInvalidValue, "the image is null");
    auto loaded = std::make_shared<LoadedModule>();
    loaded->device = this_thread().device;
    loaded->program = std::make_shared<Program>(image, device_memory(loaded->device), disassemble);
    *module = Modules::instance().add<hipModule_t>(loaded);
  };
  return guarded(load, hipErrorInvalidImage);
}

hipError_t hipModuleUnload(hipModule_t module) {
  return guarded([&] {
    const auto loaded = Modules::instance().get(module);
    Modules::instance().remove(module);
    for (const auto& [info, function] : loaded->functions) Kernels::instance().remove(function);
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return guarded([&] {
    const auto loaded = Modules::instance().get(module);
    const KernelInfo* info = loaded->program->find(name);
    if (info == nullptr) throw Refusal(hipErrorNotFound, fmt::format("the code object has no kernel named {}", name));
    const std::lock_guard lock(loaded->mutex);
    hipFunction_t& known = loaded->functions[info];
    if (known == nullptr) {
      known = Kernels::instance().add<hipFunction_t>(
          std::make_shared<LoadedKernel>(LoadedKernel{loaded->program, info, loaded->device}));
    }
    *function = known;
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
  return guarded([&] {
    require(parameters == nullptr, hipErrorNotSupported, "the simulator takes arguments packed in `extra`");
    const auto kernel = Kernels::instance().get(function);
    const Dispatch dispatch{
        kernel->info, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, lds_bytes, packed_arguments(extra)};
    require_launchable(dispatch);
    enqueue(stream, [=](bool timed) { return run(*kernel, dispatch, timed); }, kernel->device);
  });
}
