// Split-K across workgroups, through the workspace. Every slice stores its sums; the last to arrive adds them in
// slice order, so the result does not depend on who came first, and leaves the tile's counter at zero.
#pragma once
#include "common/epilogue.hip"

class SplitK {
 public:
  static constexpr int kQuadsPerTile = kTileM * kTileN / 4;

  METHOD SplitK(const KernelArguments& args, const Tile& tile) : slice_(tile.slice) {
    const u32 index = (tile.batch * tiles_m(args) + tile.m / kTileM) * tiles_n(args) + tile.n / kTileN;
    counter_ = args.counters + index;
    partials_ = reinterpret_cast<Quad*>(args.partials) + static_cast<i64>(index) * (kSplitK * kQuadsPerTile);
  }

  // `quad` numbers the tile's quads in any way, as long as total() uses the same.
  METHOD void put(int quad, const Quad& sums) const { partials_[slice_ * kQuadsPerTile + quad] = sums; }

  // All threads call this after their puts. `verdict` is a word of shared memory that is otherwise unused.
  template <typename Barrier>
  METHOD bool arrive_last(bool leader, u32* verdict, Barrier barrier) const {
    drain_stores();
    barrier();
    if (leader) {
      const bool last = count_arrival() == kSplitK - 1;
      if (last) reset_counter();
      *verdict = last;
    }
    barrier();
    return *verdict != 0;
  }

  METHOD Quad total(int quad) const {
    Quad sums = partials_[quad];
    UNROLL for (int slice = 1; slice < kSplitK; ++slice) sums += partials_[slice * kQuadsPerTile + quad];
    return sums;
  }

 private:
#ifdef __AMDGCN__
  // A barrier does not wait for stores, and they stay in one XCD's L2 until the agent-scope release.
  DEVICE void drain_stores() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }
  METHOD u32 count_arrival() const {
    return __hip_atomic_fetch_add(counter_, 1u, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
  }
  METHOD void reset_counter() const { __hip_atomic_store(counter_, 0u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); }
#else
  // The release below covers every store that the barrier ordered before it.
  DEVICE void drain_stores() {}
  METHOD u32 count_arrival() const {
    u32 before;
    asm volatile("atom.add.acq_rel.gpu.global.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter_) : "memory");
    return before;
  }
  METHOD void reset_counter() const { *counter_ = 0; }
#endif

  u32* counter_;
  Quad* partials_;
  int slice_;
};
