// A ring of activation images between the warps that fill them and the warps that multiply (sm_90).
// Steps are counted from the start of the slice, and on through the tiles of a workgroup that takes many.
// Neighbours fetch a share of each image for all, so a slot is free once each of them has released it.
#pragma once
#include "nvidia/widened.hip"

// Tells TMA where A lies. The driver fills it in.
struct alignas(64) TensorMap {
  u64 opaque[16];

  METHOD void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // Of the box that starts there, to each neighbour.
  METHOD void copy(u8* destination, int column, int row, int matrix, Barrier barrier) const {
#define COPY_BOX(modifier, mask)                                                                                     \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier                \
               " [%0], [%1, {%2, %3, %4}], [%5]" mask ";" ::"r"(shared_address(destination)),                        \
               "l"(this), "r"(column), "r"(row), "r"(matrix), "r"(barrier.address), "h"(u16{(1 << kNeighbours) - 1}) \
               : "memory")
    if constexpr (kNeighbours == 1) COPY_BOX("", "");
    if constexpr (kNeighbours > 1) COPY_BOX(".multicast::cluster", ", %6");
  }
};

class ActivationRing {
 public:
  static constexpr u32 kSlots = kHeldSteps;
  static constexpr bool kHoldsWholeSlice = !kManyTiles && kSlots >= ceil_div(kSteps, kSplitK);

  // A step's place, and how often the ring has gone round before it.
  struct Slot {
    u32 index;
    u32 round;

    METHOD explicit Slot(u32 step = 0) : index(step % kSlots), round(step / kSlots) {}
    METHOD void advance(u32 steps) {
      index += steps;
      if (!kHoldsWholeSlice && index >= kSlots) {
        index -= kSlots;
        ++round;
      }
    }
  };

  METHOD explicit ActivationRing(u8* shared)
      : images_(shared), barriers_(shared_address(shared + kRingBarriersOffset)) {
    if constexpr (kNeighbours > 1)
      neighbours_empty_ = kept(in_workgroup(empty(Slot(0)).address, lane_id() % kNeighbours));
  }

  // The whole workgroup calls this.
  METHOD void initialise() const {
    // The lanes of one warp would do this one after another.
#pragma unroll 1
    for (u32 index = warp_id(); index < kSlots; index += kMathWarps + kFeederWarps) {
      if (lane_id() != 0) continue;
      full(Slot(index)).initialise(kCopiesRows ? 32 * kFeederWarps : kSeparate || kTma ? 1 : kTokenGroups);
      if constexpr (!kHoldsWholeSlice) empty(Slot(index)).initialise(kWavesN * kWarpArrivals);
    }
    show_new_barriers();
    __syncthreads();
    if constexpr (kNeighbours > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  METHOD u8* image(Slot slot) const { return images_ + slot.index * kImageBytes; }

  METHOD u8* widened(Slot slot) const { return images_ + kRingsOffset + slot.index * kWidenedBytes; }

  METHOD void wait_until_free(Slot slot) const {
    if (!kHoldsWholeSlice && slot.round != 0) empty(slot).wait(slot.round - 1);
  }

  // A warp calls this when it has converted eight tokens.
  METHOD void publish(Slot slot) const {
    show_to_tensor_cores();
    __syncwarp();
    if (lane_id() == 0) full(slot).arrive();
  }

  // Every feeder thread calls this when it has requested its part of the image.
  METHOD void publish_when_landed(Slot slot) const { full(slot).arrive_after_copies(); }

  // One thread has TMA bring a finished image.
  METHOD void fetch(Slot slot, const u8* prepared) const {
    full(slot).arrive_and_expect(kImageBytes);
    if constexpr (kNeighbours == 1) return copy_in_bulk<kImageBytes>(image(slot), prepared, full(slot));
    constexpr int kShare = kImageBytes / kNeighbours;
    multicast_in_bulk<kShare, kNeighbours>(image(slot) + place_among_neighbours() * kShare,
                                           prepared + place_among_neighbours() * kShare, full(slot));
  }

  // One thread has TMA bring a step of A as it is, counted in units of 16 bits. What lies beyond A comes as zeros.
  METHOD void fetch(Slot slot, const TensorMap& map, int step, int token, int matrix) const {
    full(slot).arrive_and_expect(kImageBytes + kWidenedBytes);
    UNROLL for (u32 first = 0; first < kPlaneAtoms * kTileM / kBoxRows; first += kNeighbours) {
      const u32 row = (first + place_among_neighbours()) * kBoxRows;  // counted on through the atoms
      map.copy(image(slot) + row * 128, 64 * (step * kPlaneAtoms + row / kTileM), token + row % kTileM, matrix,
               full(slot));
    }
  }

  // And then this, where the weights have been widened ahead.
  METHOD void fetch_widened(Slot slot, const u8* record) const {
    copy_in_bulk<kWidenedBytes>(widened(slot), record, full(slot));
  }

  METHOD void wait_until_full(Slot slot) const { wait_until_full<1>({slot}); }
  template <int kCount>
  METHOD void wait_until_full(const Slot (&slots)[kCount]) const {
    UNROLL for (const Slot slot : slots) full(slot).wait(slot.round);
    // No feeder has waited for these copies, so none could do this.
    if constexpr (kCopiesRows) show_to_tensor_cores();
  }

  // Each warp calls this when its multiplies have read the image.
  METHOD void release(Slot slot, bool wanted = true) const {
    if constexpr (kHoldsWholeSlice) return;
    if constexpr (kEachLaneReleases) empty(slot).arrive_if(wanted);
    if constexpr (kNeighbours > 1) {
      Barrier{neighbours_empty_ + slot.index * 16}.arrive_in_cluster_if(wanted && lane_id() < kNeighbours);
    } else if constexpr (!kEachLaneReleases) {
      empty(slot).arrive_as_warp(wanted);
    }
  }

  // A workgroup must not end while its neighbours may still release a slot.
  METHOD void drain(Slot next) const {
    if constexpr (kNeighbours == 1) return;
#pragma unroll 1
    for (u32 i = 0; i < kSlots; ++i, next.advance(1)) wait_until_free(next);
  }

 private:
  // There each lane reads a word of the slot itself, and racecheck credits an arrival to its own lane alone.
  static constexpr bool kEachLaneReleases = kWidensAhead;
  static constexpr u32 kWarpArrivals = greater((kEachLaneReleases ? 32 : 0) + (kNeighbours > 1 ? kNeighbours : 0), 1);

  METHOD Barrier full(Slot slot) const { return {barriers_ + slot.index * 16}; }
  METHOD Barrier empty(Slot slot) const { return {full(slot).address + 8}; }

  // wgmma does not see ordinary stores without this.
  DEVICE void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  u8* images_;
  u32 barriers_;
  u32 neighbours_empty_ = 0;  // the first slot's barrier in the workgroup that this lane tells
};

using Slot = ActivationRing::Slot;
