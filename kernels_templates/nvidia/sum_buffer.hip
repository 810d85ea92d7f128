// Where the warps that share a tile leave their sums for each other: shared memory, their own or a cluster peer's.
#pragma once
#include "common/transform.hip"
#include "nvidia/geometry.hip"

class SumBuffer {
  // Sums that are too large for a place of their own overwrite the operands.
  static constexpr bool kOverwritesOperands = kSumsOffset == 0;

 public:
  static constexpr u32 kRanks = CLUSTER_SIZE / kNeighbours;
  static constexpr u32 kParts = kRanks * kWavesK;  // of each sum
  static constexpr u32 kRoom = (kControlOffset - kSumsOffset) / sizeof(Quad);

  // Every math thread makes one, at the start.
  METHOD explicit SumBuffer(u8* shared)
      : quads_(reinterpret_cast<Quad*>(shared + kSumsOffset)), arrivals_{shared_address(shared + kSumsBarrierOffset)} {
    if constexpr (kRanks > 1) {
      if (thread_id() == 0) arrivals_.initialise(1);
    }
    announce();
  }

  // Warps that hold no sums call announce() first and wait_for_room() last, like the others. A warp that exits between
  // arriving and waiting can hang the cluster, and so can one that arrives late under compute-sanitizer.
  DEVICE void announce() {
    // Sums with a place of their own can be sent as soon as every peer has come this far.
    if constexpr (kRanks > 1 && !kOverwritesOperands) cluster_arrive();
  }

  DEVICE u32 rank_of(const Tile& tile) { return kRanks > 1 ? tile.slice : 0; }

  DEVICE void wait_for_room() {
    if constexpr (kRanks > 1) {
      if constexpr (kOverwritesOperands) cluster_arrive_releasing_shared_memory();
      cluster_wait();
    } else if constexpr (kOverwritesOperands) {
      sync_first_threads<kMathThreads>();
    }
  }

  METHOD Quad* quads() const { return quads_; }

  METHOD void leave(u32 rank, Quad* place, const Quad& quad) const {
    if constexpr (kRanks > 1) {
      send_to_peer(place, arrivals_, rank, quad.value);
    } else {
      *place = quad;
    }
  }

  // For all that is left with this workgroup.
  METHOD void wait_for(u32 quads) const {
    if constexpr (kRanks > 1) {
      if (thread_id() == 0) arrivals_.arrive_and_expect(quads * sizeof(Quad));
      arrivals_.wait_for_peers(0);
    } else {
      sync_first_threads<kMathThreads>();
    }
  }

 private:
  Quad* quads_;
  Barrier arrivals_;
};
