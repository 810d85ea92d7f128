// Devices, errors and the extension.
#include <cstring>

#include "sim/runtime/state.hpp"

namespace fp4jit::sim {
namespace {

constexpr const char* kName = "AMD Instinct MI355X";

void require_device(int device) {
  require(device >= 0 && device < kDevices, hipErrorInvalidDevice, "there is no such device");
}

constexpr Extension kExtension{
    .identity = "fp4jit gfx950 simulator, timing model 2",
    .diagnostic = [] { return this_thread().diagnostic.c_str(); },
    .set_disassembler =
        [](Disassembler disassembler, void* context) {
          this_thread().disassembler = disassembler;
          this_thread().disassembler_context = context;
        },
    .set_seed = [](u64 seed) { this_thread().launch.seed = seed; },
    .set_sampling =
        [](const Sampling* given) {
          const Sampling sampling = given != nullptr ? *given : Sampling{};
          ThreadState& thread = this_thread();
          thread.launch.runs = sampling.runs;
          thread.launch.run_length = sampling.run_length;
          thread.launch.timing_only = sampling.timing_only;
          thread.launch.surveys = sampling.surveys;
          thread.feeders = sampling.feeders;
          thread.spared_kernel = sampling.spared != nullptr ? sampling.spared : "";
          thread.sampled_kernel = sampling.kernel != nullptr ? sampling.kernel : "";
        },
    .set_instruction_budget =
        [](u64 budget) { this_thread().launch.instruction_budget = budget != 0 ? budget : kDefaultInstructionBudget; },
    .last_launch = [](Counters* counters) { *counters = this_thread().last_launch; }};

}  // namespace

ThreadState& this_thread() {
  // Outlives the thread's other objects, whose destructors may still make calls.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* state) { delete static_cast<ThreadState*>(state); });
    return created;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new ThreadState);
  return *static_cast<ThreadState*>(pthread_getspecific(key));
}

hipError_t guarded(const std::function<void()>& body, hipError_t on_fault) {
  const auto record = [](hipError_t status, const char* reason) {
    this_thread().diagnostic = reason;
    return this_thread().last_error = status;
  };
  try {
#ifdef FP4JIT_SIM_AVX2
    require(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), hipErrorNotSupported,
            "this build of the simulator needs AVX2; build it on this machine");
#endif
    require(!this_thread().in_destructor, hipErrorNotSupported, "a user object's destructor must not call HIP");
    body();
    return hipSuccess;
  } catch (const Refusal& refusal) {
    return record(refusal.status, refusal.what());
  } catch (const std::bad_alloc&) {
    return record(hipErrorOutOfMemory, "the host, which holds the simulator's memory, has too little");
  } catch (const std::exception& cause) {
    return record(on_fault, cause.what());
  }
}

}  // namespace fp4jit::sim

using namespace fp4jit::sim;

extern "C" __attribute__((visibility("default"))) const Extension* fp4jit_sim_extension(std::uint32_t version) {
  return version == kExtensionVersion ? &kExtension : nullptr;
}

hipError_t hipGetDeviceCount(int* count) {
  return guarded([&] { *count = kDevices; });
}

hipError_t hipGetDevice(int* device) {
  return guarded([&] { *device = this_thread().device; });
}

hipError_t hipSetDevice(int device) {
  return guarded([&] {
    require_device(device);
    this_thread().device = device;
  });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  return guarded([&] {
    require_device(device);
    *properties = {};
    std::strcpy(properties->name, kName);
    std::strcpy(properties->gcnArchName, "gfx950:sramecc+:xnack-");
    properties->totalGlobalMem = kMemoryBytes;
    properties->multiProcessorCount = chip::kComputeUnits;
    properties->warpSize = kLanes;
    properties->maxThreadsPerBlock = kMaxWaves * kLanes;
    properties->sharedMemPerBlock = chip::kLdsBytes;
    properties->maxSharedMemoryPerMultiProcessor = chip::kLdsBytes;
    properties->l2CacheSize = 4 << 20;
    properties->clockRate = static_cast<int>(chip::kCyclesPerUs * 1000);
  });
}

hipError_t hipGetLastError() { return std::exchange(this_thread().last_error, hipSuccess); }

const char* hipGetErrorName(hipError_t status) {
#define NAME(code) \
  case code: return #code
  switch (status) {
    NAME(hipSuccess);
    NAME(hipErrorInvalidValue);
    NAME(hipErrorOutOfMemory);
    NAME(hipErrorInvalidConfiguration);
    NAME(hipErrorInvalidDevice);
    NAME(hipErrorInvalidImage);
    NAME(hipErrorInvalidHandle);
    NAME(hipErrorIllegalState);
    NAME(hipErrorNotFound);
    NAME(hipErrorLaunchOutOfResources);
    NAME(hipErrorLaunchFailure);
    NAME(hipErrorNotSupported);
    NAME(hipErrorStreamCaptureUnsupported);
    NAME(hipErrorStreamCaptureInvalidated);
    NAME(hipErrorStreamCaptureImplicit);
    NAME(hipErrorStreamCaptureWrongThread);
    default: return "hipErrorUnknown";
  }
#undef NAME
}
