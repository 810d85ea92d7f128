// Builtins only, so that clang compiles these kernels as hipRTC does.
using u32 = unsigned int;
using u64 = unsigned long long;
using U32x4 = u32 __attribute__((ext_vector_type(4)));
using F32x4 = float __attribute__((ext_vector_type(4)));

#define DEVICE static __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))
#define KERNEL(name) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void name(u32* out, const u32* in, u32* spare)

DEVICE u32 thread() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 group() { return __builtin_amdgcn_workgroup_id_x(); }

// Bare instructions, around which the compiler adds no wait.
DEVICE void barrier() { asm volatile("s_barrier" ::: "memory"); }
DEVICE void wait_for_memory() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }
DEVICE void wait_for_lds() { asm volatile("s_waitcnt lgkmcnt(0)" ::: "memory"); }
DEVICE void synchronise() {
  wait_for_lds();
  barrier();
}

DEVICE u32 lds_address(const u32* pointer) { return (u32)(u64)(const __attribute__((address_space(3))) u32*)pointer; }
DEVICE u32 lds_read(const u32* pointer) {
  u32 value;
  asm volatile("ds_read_b32 %0, %1\n s_waitcnt lgkmcnt(0)" : "=v"(value) : "v"(lds_address(pointer)) : "memory");
  return value;
}
DEVICE void lds_write(u32* pointer, u32 value) {
  asm volatile("ds_write_b32 %0, %1" ::"v"(lds_address(pointer)), "v"(value) : "memory");
}
DEVICE void lds_add(u32* pointer, u32 term) {
  asm volatile("ds_add_u32 %0, %1" ::"v"(lds_address(pointer)), "v"(term) : "memory");
}
DEVICE u32 count(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
