// The workspaces of calls that bring none.
//
// Work in one stream runs in order, so each stream has one. A graph may be replayed on any stream at any time, so each
// stream of each capture has its own, which ends with the graph. A workspace that is outgrown stays allocated, since
// queued work or a graph may still use it; doubling bounds that waste by the size of the last.
#pragma once

#include <cstdint>
#include <memory>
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

// The launches of one call. It refers to the function that makes them, since a warm call allocates nothing.
class ScratchJob {
 public:
  template <typename Launches>
  ScratchJob(std::size_t its_bytes, bool needs_counters, const Launches& launches)
      : bytes(its_bytes),
        uses_counters(needs_counters),
        launches_(&launches),
        call_([](const void* function, Workspace workspace) { (*static_cast<const Launches*>(function))(workspace); }) {
  }

  void launch(Workspace workspace) const { call_(launches_, workspace); }

  std::size_t bytes;
  bool uses_counters;

 private:
  const void* launches_;
  void (*call_)(const void*, Workspace);
};

// Thread-safe.
class Scratch {
 public:
  explicit Scratch(Device& device);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Allocates only if the stream's workspace is too small. `allocator` may be null, and counts only under capture.
  void launch(const ScratchJob& job, Stream stream, GraphAllocator* allocator);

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
  void launch_in(Slot& slot, const Owner& owner, const ScratchJob& job, Stream stream, void* lent);
  [[gnu::noinline]] void launch_captured(const Owner& owner, const ScratchJob& job, Stream stream,
                                         GraphAllocator* allocator);
  std::shared_ptr<Slot> captured_slot(const Owner& owner, Stream stream);
  [[gnu::cold, gnu::noinline]] void grow(Slot& slot, std::size_t bytes, const Owner& owner, Stream stream);

  Device& device_;
  InsertOnlyMap<std::uint64_t, Slot, hash, 12> streams_;
  std::shared_ptr<Captures> captures_;  // shared with the graphs, which may outlive the handle
};

}  // namespace fp4jit
