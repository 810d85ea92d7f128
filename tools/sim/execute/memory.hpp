// Device memory: allocations at addresses that mean nothing to the host, with unmapped gaps between them.
#pragma once

#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "sim/execute/basics.hpp"

namespace fp4jit::sim {

// What is known of a byte.
enum class Content : u8 {
  initial,  // as its whole allocation: defined if `filled`, else never written
  defined,
  tainted,  // computed from bytes that were never written
};

// Device memory, a workgroup's LDS or a wave's scratch.
class Allocation {
 public:
  Allocation(u64 base, u64 size);

  [[nodiscard]] u64 base() const { return base_; }
  [[nodiscard]] u64 size() const { return size_; }
  [[nodiscard]] bool holds(u64 address, u64 bytes) const {
    return address - base_ <= size_ && bytes <= size_ - (address - base_);
  }
  [[nodiscard]] u8* data(u64 address) const { return data_.get() + (address - base_); }

  // Whether `contents` need not be consulted.
  [[nodiscard]] bool all_defined() const { return filled_ && !has_taint_; }
  [[nodiscard]] bool has_taint() const { return has_taint_; }
  [[nodiscard]] Content* contents(u64 address) const { return contents_.get() + (address - base_); }
  [[nodiscard]] bool is_defined(u64 address) const {
    return *contents(address) == Content::defined || (*contents(address) == Content::initial && filled_);
  }
  void define(u64 address, u64 bytes);
  void forget_all();

  // Says how tainted bytes last came to be here.
  void note_taint(const std::string& story);
  [[nodiscard]] std::string taint_story() const;

 private:
  struct Free {
    void operator()(void* pointer) const { std::free(pointer); }
  };
  u64 base_;
  u64 size_;
  std::unique_ptr<u8, Free> data_;
  std::unique_ptr<Content, Free> contents_;
  std::atomic<bool> filled_ = false;
  std::atomic<bool> has_taint_ = false;
  mutable std::mutex story_mutex_;
  std::string story_;
};

// Thread-safe. A launch holds on to what it finds, so memory freed meanwhile stays valid for it.
class Memory {
 public:
  explicit Memory(u64 first_address) : next_(first_address) {}

  std::shared_ptr<Allocation> allocate(u64 bytes);
  bool release(u64 base);
  // The allocation that starts at the address or nearest below it; null if there is none.
  [[nodiscard]] std::shared_ptr<Allocation> nearest(u64 address) const;

 private:
  mutable std::mutex mutex_;
  std::map<u64, std::shared_ptr<Allocation>> allocations_;
  u64 next_;
};

}  // namespace fp4jit::sim
