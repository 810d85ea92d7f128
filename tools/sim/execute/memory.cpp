#include "sim/execute/memory.hpp"

#include <algorithm>
#include <cstring>

namespace fp4jit::sim {
namespace {

// Fresh memory reads as NaN in every format. Large blocks are left untouched, so that they cost nothing until used.
constexpr u64 kPoisonedBytes = 1 << 20;
constexpr u64 kGap = 1 << 20;

}  // namespace

Allocation::Allocation(u64 base, u64 size)
    : base_(base),
      size_(size),
      data_(static_cast<u8*>(std::calloc(std::max<u64>(size, 1), 1))),
      contents_(static_cast<Content*>(std::calloc(std::max<u64>(size, 1), 1))) {
  if (!data_ || !contents_) throw std::bad_alloc();
  std::memset(data_.get(), 0xff, std::min(size, kPoisonedBytes));
}

void Allocation::define(u64 address, u64 bytes) {
  if (bytes == size_ && !has_taint_) filled_ = true;
  if (!all_defined()) std::fill_n(contents(address), bytes, Content::defined);
  if (bytes == size_) has_taint_ = false;
}

void Allocation::forget_all() {
  std::fill_n(contents_.get(), size_, Content::initial);
  filled_ = false;
  has_taint_ = false;
}

void Allocation::note_taint(const std::string& story) {
  const std::lock_guard lock(story_mutex_);
  story_ = story;
  has_taint_ = true;
}

std::string Allocation::taint_story() const {
  const std::lock_guard lock(story_mutex_);
  return story_;
}

std::shared_ptr<Allocation> Memory::allocate(u64 bytes) {
  const std::lock_guard lock(mutex_);
  auto allocation = std::make_shared<Allocation>(next_, bytes);
  allocations_[next_] = allocation;
  next_ += (bytes / kGap + 2) * kGap;  // addresses are never reused, so a stale pointer always faults
  return allocation;
}

bool Memory::release(u64 base) {
  const std::lock_guard lock(mutex_);
  return allocations_.erase(base) != 0;
}

std::shared_ptr<Allocation> Memory::nearest(u64 address) const {
  const std::lock_guard lock(mutex_);
  const auto above = allocations_.upper_bound(address);
  return above == allocations_.begin() ? nullptr : std::prev(above)->second;
}

}  // namespace fp4jit::sim
