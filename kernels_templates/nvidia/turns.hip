// Warpgroups take the tensor cores in turn, so that the others widen their weights meanwhile. Left alone, all would
// widen at the same time. The generator defines kTakesTurns.
#pragma once
#include "nvidia/geometry.hip"

class Turns {
  static constexpr u32 kWarpgroups = kMathWarps / 4;
  static constexpr u32 kFirstBarrier = 2;
  static_assert(!kTakesTurns || (kWavesK == 1 && kWarpgroups > 1));

 public:
  METHOD Turns() : own_(kFirstBarrier + warp_id() / 4), next_(kFirstBarrier + (warp_id() / 4 + 1) % kWarpgroups) {}

  // Each math warp calls this once.
  METHOD void begin() const {
    if (next_ == kFirstBarrier) pass();
  }
  METHOD void take() const {
    if constexpr (kTakesTurns) asm volatile("bar.sync %0, 256;" ::"r"(own_) : "memory");
  }
  METHOD void pass() const {
    if constexpr (kTakesTurns) asm volatile("bar.arrive %0, 256;" ::"r"(next_) : "memory");
  }
  // And this, so that no barrier is left waiting.
  METHOD void end() const {
    if (own_ == kFirstBarrier) take();
  }

 private:
  u32 own_;
  u32 next_;
};
