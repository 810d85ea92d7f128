// A lock for warm calls, which rarely contend. It is inline and unlocks with a plain store, so it costs less than
// std::mutex. In return nothing wakes a waiter, which polls.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace fp4jit {

class PollingLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  // A launch takes microseconds, but an allocation or a full queue may hold the lock for long.
  [[gnu::cold, gnu::noinline]] void wait() {
    constexpr int kYields = 64;
    for (int yields = 0; held_.exchange(true, std::memory_order_acquire);) {
      if (yields < kYields) {
        ++yields;
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace fp4jit
