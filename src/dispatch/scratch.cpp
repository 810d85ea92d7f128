#include "dispatch/scratch.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "device/owned_stream.hpp"

namespace fp4jit {

struct Scratch::Captures {
  PollingLock releasing;  // held while memory is freed, which may wait for the device; the handle's end waits for it
  PollingLock listing;
  std::map<Owner, std::shared_ptr<Slot>> slots;

  void release(const Owner& owner) {
    const std::lock_guard turn(releasing);
    std::unique_lock guard(listing);
    const auto ended = slots.extract(owner);
    guard.unlock();
  }
};

Scratch::Scratch(Device& device) : device_(device), captures_(std::make_shared<Captures>()) {}

Scratch::~Scratch() {
  const std::lock_guard turn(captures_->releasing);
  captures_->slots.clear();
}

void Scratch::launch_captured(const Owner& owner, ScratchNeed need,
                              const std::function<void(const Workspace&)>& launches, Stream stream,
                              GraphAllocator* allocator) {
  void* const lent = allocator == nullptr ? nullptr : allocator->allocate(need.bytes);
  if (lent != nullptr && !need.uses_counters) return launches({.data = lent});
  launch_in(*captured_slot(owner, stream), owner, need, launches, stream, lent);
}

void Scratch::reserve(std::size_t bytes, Stream stream) {
  const Owner owner = device_.identify(stream);
  if (owner.capturing()) return;
  Slot& slot = streams_[owner.stream];
  const std::lock_guard guard(slot.lock);
  if (bytes > slot.bytes()) grow(slot, bytes, owner, stream);
}

std::shared_ptr<Scratch::Slot> Scratch::captured_slot(const Owner& owner, Stream stream) {
  const std::lock_guard guard(captures_->listing);
  if (const auto found = captures_->slots.find(owner); found != captures_->slots.end()) return found->second;
  device_.after_graph(stream, [captures = captures_, owner] { captures->release(owner); });
  return captures_->slots[owner] = std::make_shared<Slot>();
}

void Scratch::grow(Slot& slot, std::size_t bytes, const Owner& owner, Stream stream) {
  try {
    Buffer larger(device_, std::max(bytes, 2 * slot.bytes()));
    if (owner.capturing()) {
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
    fail(error.code(), "the call needs {} bytes of scratch: {}; pass memory of your own as the workspace", bytes,
         error.what());
  }
}

}  // namespace fp4jit
