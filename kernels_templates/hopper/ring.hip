// A ring of activation images between the warps that fill them and the warps that multiply (sm_90).
// Steps are counted from the start of the slice.
#pragma once
#include "hopper/activations.hip"

class ActivationRing {
 public:
  static constexpr u32 kSlots = kTileK / kStepK;
  static constexpr int kBytes = kSlots * kImageBytes;
  static constexpr bool kHoldsWholeSlice = kSlots >= ceil_div(kSteps, kSplitK);

  // The barriers follow the word that split-K uses.
  METHOD explicit ActivationRing(u8* shared)
      : images_(shared), barriers_(shared_address(shared + kControlOffset + 8)) {}

  // The whole workgroup calls this.
  METHOD void initialise() const {
    if (thread_id() < kSlots) {
      init(full(thread_id()), kSeparate ? 1 : kTokenGroups);
      init(empty(thread_id()), kWavesN);
      show_to_tensor_cores();
    }
    __syncthreads();
  }

  METHOD u8* image(u32 step) const { return images_ + step % kSlots * kImageBytes; }

  METHOD void wait_until_free(u32 step) const {
    if (!kHoldsWholeSlice && step >= kSlots) wait(empty(step), step / kSlots - 1);
  }

  // A warp calls this when it has converted eight tokens.
  METHOD void publish(u32 step) const {
    show_to_tensor_cores();
    __syncwarp();
    if (lane_id() == 0) arrive(full(step));
  }

  // One thread has the copy engine bring a finished image.
  METHOD void fetch(u32 step, const u8* prepared) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full(step)), "n"(kImageBytes)
                 : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(image(step))),
                 "l"(prepared), "n"(kImageBytes), "r"(full(step))
                 : "memory");
  }

  METHOD void wait_until_full(u32 step) const { wait(full(step), step / kSlots); }

  // Each warp calls this when its multiplies have read the image.
  METHOD void release(u32 step) const {
    if (!kHoldsWholeSlice && lane_id() == 0) arrive(empty(step));
  }

 private:
  METHOD u32 full(u32 step) const { return barriers_ + step % kSlots * 16; }
  METHOD u32 empty(u32 step) const { return full(step) + 8; }

  // wgmma and the copy engine do not see ordinary stores without this.
  DEVICE void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  DEVICE void init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  }
  DEVICE void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }
  DEVICE void wait(u32 barrier, u32 round) {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
            barrier),
        "r"(round % 2)
        : "memory");
  }

  u8* images_;
  u32 barriers_;
};
