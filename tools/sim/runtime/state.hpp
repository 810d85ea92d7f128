// The state behind the exported HIP calls.
#pragma once

// The header's declarations give the definitions their linkage and visibility.
#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "sim/launch.hpp"

namespace fp4jit::sim {

constexpr int kDevices = 2;
constexpr u64 kMemoryBytes = u64{288} << 30;

// A call that HIP would refuse.
struct Refusal : std::runtime_error {
  Refusal(hipError_t its_status, const std::string& reason) : std::runtime_error(reason), status(its_status) {}
  hipError_t status;
};

inline void require(bool condition, hipError_t status, const char* reason) {
  if (!condition) throw Refusal(status, reason);
}

struct ThreadState {
  int device = 0;
  hipError_t last_error = hipSuccess;
  hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;
  bool in_destructor = false;  // of a user object
  std::string diagnostic;
  Disassembler disassembler = nullptr;
  void* disassembler_context = nullptr;
  LaunchOptions launch;  // its seed advances with every launch
  std::string sampled_kernel;
  u32 feeders = 0;
  std::string spared_kernel;
  Counters last_launch;
};
ThreadState& this_thread();

// Turns whatever the body throws into a status and the thread's diagnostic.
hipError_t guarded(const std::function<void()>& body, hipError_t on_fault = hipErrorLaunchFailure);

// The objects behind one kind of handle. A handle that is stale or made up is refused.
template <typename T>
class Registry {
 public:
  template <typename Handle>
  Handle add(std::shared_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    return reinterpret_cast<Handle>(objects_.emplace(next_ += 16, std::move(object)).first->first);
  }
  std::shared_ptr<T> get(const void* handle) {
    const std::lock_guard lock(mutex_);
    return locate(handle)->second;
  }
  // The object outlives the lock, since a graph's end runs its user's code.
  std::shared_ptr<T> remove(const void* handle) {
    const std::lock_guard lock(mutex_);
    return std::move(objects_.extract(locate(handle)).mapped());
  }
  std::vector<std::shared_ptr<T>> all() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<T>> objects;
    objects.reserve(objects_.size());
    for (const auto& entry : objects_) objects.push_back(entry.second);
    return objects;
  }

  // Never destroyed, since users' static objects may release their handles at exit.
  static Registry& instance() {
    static auto* registry = new Registry;
    return *registry;
  }

 private:
  auto locate(const void* handle) {
    const auto found = objects_.find(reinterpret_cast<std::uintptr_t>(handle));
    require(found != objects_.end(), hipErrorInvalidHandle, "the handle was never created, or has been destroyed");
    return found;
  }
  std::mutex mutex_;
  std::map<std::uintptr_t, std::shared_ptr<T>> objects_;
  std::uintptr_t next_ = 0x1000;
};

Memory& device_memory(int device);

// Does something now, and gives its estimated microseconds if `timed`.
using Work = std::function<double(bool timed)>;

struct Graph {
  std::vector<Work> nodes;
  std::vector<std::shared_ptr<void>> user_objects;
};
using Graphs = Registry<Graph>;

// Does the work, or records it if the stream is being captured. A kernel must name its device.
void enqueue(hipStream_t stream, Work work, std::optional<int> device = std::nullopt);

// For calls that HIP forbids during capture: refuses them, and invalidates the captures, as HIP does.
void require_no_capture();

// The same for synchronous copies, which HIP forbids during any capture, on any thread and device, in any mode.
void require_no_capture_anywhere();

}  // namespace fp4jit::sim
