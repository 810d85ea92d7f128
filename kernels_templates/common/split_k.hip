// Split-K across workgroups, through the workspace. Every slice stores its sums; the last to arrive adds them in
// slice order, so the result does not depend on who came first, and leaves the tile's counter at zero.
#pragma once
#include "common/scheduler.hip"
#include "common/transform.hip"

// Each returns how many arrived before.
#ifdef __AMDGCN__
DEVICE u32 count_arrival(u32* counter) {
  return __hip_atomic_fetch_add(counter, 1u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
#else
DEVICE u32 count_arrival(u32* counter) {
  u32 before;
  asm volatile("atom.add.acq_rel.gpu.global.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before;
}
DEVICE u32 arrivals_so_far(const u32* counter) {
  u32 count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}
#endif

class SplitK {
 public:
  static constexpr int kQuadsPerTile = kTileM * kTileN / 4;

  METHOD SplitK(const KernelArguments& args, const Tile& tile) : slice_(tile.slice) {
    const u32 index = Scheduler::tile_index(args, tile);
    counter_ = args.counters + index;
    partials_ =
        reinterpret_cast<Quad*>(region(args, Region::partials)) + static_cast<i64>(index) * (kSplitK * kQuadsPerTile);
  }

  // `quad` numbers the tile's quads in any way, as long as total() uses the same.
  METHOD void put(int quad, const Quad& sums) const { store_partial(slice_, quad, sums); }

  // All threads call this after their puts. `verdict` is a word of shared memory that is otherwise unused.
  template <typename Barrier>
  METHOD bool arrive_last(bool leader, u32* verdict, Barrier barrier) const {
    drain_stores();
    barrier();
    if (leader) {
      const bool last = count_arrival(counter_) == kSplitK - 1;
      if (last) reset_counter();
      *verdict = last;
    }
    barrier();
    return *verdict != 0;
  }

  METHOD Quad total(int quad) const {
    Quad sums = load_partial(0, quad);
    UNROLL for (int slice = 1; slice < kSplitK; ++slice) sums += load_partial(slice, quad);
    return sums;
  }

 private:
#ifdef __AMDGCN__
  // Each XCD has its own L2. Partial sums bypass it both ways, which spares the write-back and the invalidation of a
  // whole L2 that a release and an acquire cost. By the manual sc1 would do; AMD's own hand-off sets sc0 too.
  static constexpr int kSystemScope = 17;  // sc0 sc1
  using Bits = u32 __attribute__((ext_vector_type(4)));
  METHOD __amdgpu_buffer_rsrc_t buffer() const {
    return __builtin_amdgcn_make_buffer_rsrc(partials_, 0, kSplitK * kQuadsPerTile * sizeof(Quad), 0x20000);
  }
  DEVICE int offset_of(int slice, int quad) { return (slice * kQuadsPerTile + quad) * sizeof(Quad); }
  METHOD void store_partial(int slice, int quad, const Quad& sums) const {
    __builtin_amdgcn_raw_buffer_store_b128(__builtin_bit_cast(Bits, sums), buffer(), offset_of(slice, quad), 0,
                                           kSystemScope);
  }
  METHOD Quad load_partial(int slice, int quad) const {
    return __builtin_bit_cast(Quad,
                              __builtin_amdgcn_raw_buffer_load_b128(buffer(), offset_of(slice, quad), 0, kSystemScope));
  }
  // A barrier does not wait for stores.
  DEVICE void drain_stores() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }
  METHOD void reset_counter() const { __hip_atomic_store(counter_, 0u, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM); }
#else
  METHOD void store_partial(int slice, int quad, const Quad& sums) const {
    partials_[slice * kQuadsPerTile + quad] = sums;
  }
  METHOD Quad load_partial(int slice, int quad) const { return partials_[slice * kQuadsPerTile + quad]; }
  // The arrival's release covers every store that the barrier ordered before it.
  DEVICE void drain_stores() {}
  METHOD void reset_counter() const { *counter_ = 0; }
#endif

  u32* counter_;
  Quad* partials_;
  int slice_;
};
