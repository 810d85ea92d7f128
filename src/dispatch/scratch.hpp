// The workspaces of calls that bring none.
//
// Work in one stream runs in order, so each stream has one. A graph may be replayed on any stream at any time, so each
// stream of each capture has its own, which ends with the graph. A workspace that is outgrown stays allocated, since
// queued work or a graph may still use it; doubling bounds that waste by the size of the last.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/hash.hpp"
#include "device/buffer.hpp"
#include "dispatch/insert_only_map.hpp"
#include "dispatch/polling_lock.hpp"
#include "kernel/kernel.hpp"

namespace fp4jit {

// A framework's allocator, whose graphs can share memory.
class GraphAllocator {
 public:
  // Memory for the call that is being captured, which is that call's in every replay. Null leaves it to the library.
  virtual void* allocate(std::size_t bytes) = 0;

 protected:
  ~GraphAllocator() = default;
};

struct ScratchNeed {
  std::size_t bytes;
  bool uses_counters;
};

// Thread-safe.
class Scratch {
 public:
  explicit Scratch(Device& device);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Calls launches(workspace). Allocates only if the stream's workspace is too small. `allocator` may be null, and
  // counts only under capture.
  template <typename Launches>
  void launch(ScratchNeed need, const Launches& launches, Stream stream, GraphAllocator* allocator) {
    const Owner owner = device_.identify(stream);
    if (owner.capturing()) [[unlikely]]
      return launch_captured(owner, need, std::cref(launches), stream, allocator);
    launch_in(streams_[owner.stream], owner, need, launches, stream, nullptr);
  }

  // Does nothing under capture, where a call that grows the workspace costs the replays nothing.
  void reserve(std::size_t bytes, Stream stream);

 private:
  using Owner = StreamIdentity;
  struct Slot {
    PollingLock lock;  // held across a call's launches, so that two threads' calls do not interleave in one stream
    std::vector<Buffer> buffers;  // the last is in use
    bool zeroed = false;

    [[nodiscard]] std::size_t bytes() const { return buffers.empty() ? 0 : buffers.back().size(); }
  };
  struct Captures;

  static std::uint64_t hash(const std::uint64_t& stream) { return hash_words({stream}); }
  // Other nodes use lent memory between a call's replays, so the counters stay in the slot, where they remain zero.
  template <typename Launches>
  void launch_in(Slot& slot, const Owner& owner, ScratchNeed need, const Launches& launches, Stream stream,
                 void* lent) {
    const std::lock_guard guard(slot.lock);
    const std::size_t bytes = lent != nullptr ? kCounterBytes : need.bytes;
    if (bytes > slot.bytes()) grow(slot, bytes, owner, stream);
    // A launch that fails may leave the counters in any state.
    const bool zeroed = std::exchange(slot.zeroed, false);
    void* const own = slot.buffers.back().data();
    launches(Workspace{.data = lent != nullptr ? lent : own, .zeroed = zeroed, .counters = own});
    slot.zeroed = zeroed || need.uses_counters;
  }

  [[gnu::noinline]] void launch_captured(const Owner& owner, ScratchNeed need,
                                         const std::function<void(const Workspace&)>& launches, Stream stream,
                                         GraphAllocator* allocator);
  std::shared_ptr<Slot> captured_slot(const Owner& owner, Stream stream);
  [[gnu::cold, gnu::noinline]] void grow(Slot& slot, std::size_t bytes, const Owner& owner, Stream stream);

  Device& device_;
  InsertOnlyMap<std::uint64_t, Slot, hash, 12> streams_;
  std::shared_ptr<Captures> captures_;  // shared with the graphs, which may outlive the handle
};

}  // namespace fp4jit
