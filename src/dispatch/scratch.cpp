#include "dispatch/scratch.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "device/owned_stream.hpp"

namespace fp4jit {

void Scratch::launch(const Kernel& kernel, std::int64_t m, const Arguments& arguments, Stream stream) {
  const Owner owner = owner_of(stream);
  Slot& slot = slots_[owner];
  const std::lock_guard lock(slot.mutex);
  grow(slot, kernel.workspace_bytes(m), owner, stream);
  // A launch that fails may leave the counters in any state.
  const bool zeroed = std::exchange(slot.zeroed, false);
  kernel.launch(m, arguments, {.data = slot.buffers.back().data(), .zeroed = zeroed}, stream);
  slot.zeroed = zeroed || kernel.plan().uses_counters();
}

void Scratch::reserve(std::size_t bytes, Stream stream) {
  const Owner owner = owner_of(stream);
  Slot& slot = slots_[owner];
  const std::lock_guard lock(slot.mutex);
  grow(slot, bytes, owner, stream);
}

Scratch::Owner Scratch::owner_of(Stream stream) {
  const auto capture = device_.capture_id(stream);
  // A capture may be ended by asking for its stream's id. Within one capture, handles tell streams apart.
  return {capture ? handle_id(stream) : device_.stream_id(stream), capture};
}

void Scratch::grow(Slot& slot, std::size_t bytes, const Owner& owner, Stream stream) {
  const std::size_t held = slot.buffers.empty() ? 0 : slot.buffers.back().size();
  if (bytes <= held) return;
  try {
    Buffer larger(device_, std::max(bytes, 2 * held));
    if (owner.capture) {
      // In the captured stream the fill would become a node, and cost time in every replay.
      const OwnedStream aside(device_);
      device_.fill(larger.data(), 0, kCounterBytes, aside.get());
      device_.synchronize(aside.get());
    } else {
      device_.fill(larger.data(), 0, kCounterBytes, stream);
    }
    slot.buffers.push_back(std::move(larger));
    slot.zeroed = true;
  } catch (const Error& error) {
    fail(error.code(), "the call needs {} bytes of scratch: {}; pass memory of your own in Arguments::workspace", bytes,
         error.what());
  }
}

}  // namespace fp4jit
