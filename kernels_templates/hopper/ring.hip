// A ring of activation images between the warps that fill them and the warps that multiply (sm_90).
// Steps are counted from the start of the slice.
#pragma once
#include "hopper/activations.hip"

class ActivationRing {
 public:
  static constexpr u32 kSlots = kTileK / kStepK;
  static constexpr int kBytes = kSlots * kImageBytes;
  static constexpr bool kHoldsWholeSlice = kSlots >= ceil_div(kSteps, kSplitK);

  METHOD explicit ActivationRing(u8* shared)
      : images_(shared), barriers_(shared_address(shared + kRingBarriersOffset)) {}

  // The whole workgroup calls this.
  METHOD void initialise() const {
    if (thread_id() < kSlots) {
      full(thread_id()).initialise(kSeparate ? 1 : kTokenGroups);
      empty(thread_id()).initialise(kWavesN);
      show_to_tensor_cores();
    }
    __syncthreads();
  }

  METHOD u8* image(u32 step) const { return images_ + step % kSlots * kImageBytes; }

  METHOD void wait_until_free(u32 step) const {
    if (!kHoldsWholeSlice && step >= kSlots) empty(step).wait(step / kSlots - 1);
  }

  // A warp calls this when it has converted eight tokens.
  METHOD void publish(u32 step) const {
    show_to_tensor_cores();
    __syncwarp();
    if (lane_id() == 0) full(step).arrive();
  }

  // One thread has the copy engine bring a finished image.
  METHOD void fetch(u32 step, const u8* prepared) const {
    full(step).arrive_and_expect(kImageBytes);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(image(step))),
                 "l"(prepared), "n"(kImageBytes), "r"(full(step).address)
                 : "memory");
  }

  METHOD void wait_until_full(u32 step) const { full(step).wait(step / kSlots); }

  // Each warp calls this when its multiplies have read the image.
  METHOD void release(u32 step) const {
    if (!kHoldsWholeSlice && lane_id() == 0) empty(step).arrive();
  }

 private:
  METHOD Barrier full(u32 step) const { return {barriers_ + step % kSlots * 16}; }
  METHOD Barrier empty(u32 step) const { return {full(step).address + 8}; }

  // wgmma and the copy engine do not see ordinary stores without this.
  DEVICE void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  u8* images_;
  u32 barriers_;
};
