// Each rule has a kernel that breaks it and a twin that differs only in the cure. Every twin copies 128 words from
// `in` to `out`, with workgroups of two waves.
#define TWINS(name)                                                       \
  template <bool kFixed>                                                  \
  DEVICE void name(u32* out, const u32* in, u32* spare, u32 t, u32* lds); \
  KERNEL(name##_faulty) {                                                 \
    SHARED u32 lds[256];                                                  \
    name<false>(out, in, spare, thread(), lds);                           \
  }                                                                       \
  KERNEL(name##_fixed) {                                                  \
    SHARED u32 lds[256];                                                  \
    name<true>(out, in, spare, thread(), lds);                            \
  }                                                                       \
  template <bool kFixed>                                                  \
  DEVICE void name(u32* out, const u32* in, u32* spare, u32 t, u32* lds)

// Bounds

TWINS(stray_load) {
  u32 byte;
  asm volatile("global_load_ubyte %0, %1, off offset:%2\n s_waitcnt vmcnt(0)"
               : "=v"(byte)
               : "v"(in), "n"(kFixed ? 511 : 512));
  out[t] = in[t];
}

TWINS(stray_lds) {
  lds_write(lds + t + (kFixed ? 128 : 129), in[t]);
  out[t] = lds_read(lds + t + 128);
}

TWINS(misaligned_atomic) {
  lds_add((u32*)((char*)(lds + t) + (kFixed ? 4 : 2)), 1);
  out[t] = in[t];
}

TWINS(scalar_offset) {
  const auto buffer = __builtin_amdgcn_make_buffer_rsrc(const_cast<u32*>(in), 0, 512, 0x20000);
  out[t] = in[t] + __builtin_amdgcn_raw_buffer_load_b32(buffer, 4 * t + (kFixed ? 512 : 0), kFixed ? 0 : 512, 0);
}

TWINS(unknown_instruction) {
  u32 value = in[t];
  if (!kFixed) asm volatile("v_cubeid_f32 %0, %0, %0, %0" : "+v"(value));
  out[t] = value;
}

// Waits

TWINS(early_register) {
  u32 first, second;
  asm volatile(
      "global_load_dword %0, %2, off\n global_load_dword %1, %2, off\n s_waitcnt vmcnt(%3)\n v_mov_b32 %0, %1\n"
      "s_waitcnt vmcnt(0)"
      : "=&v"(first), "=&v"(second)
      : "v"(in + t), "n"(kFixed ? 0 : 1));
  out[t] = first;
}

// Scalar loads return in any order, so only a count of zero proves anything.
TWINS(early_scalar) {
  u32 first, second;
  asm volatile(
      "s_load_dword %0, %2, 0\n s_load_dword %1, %2, 4\n s_waitcnt lgkmcnt(%3)\n s_mul_i32 %0, %0, 0\n"
      "s_waitcnt lgkmcnt(0)"
      : "=&s"(first), "=&s"(second)
      : "s"(in), "n"(kFixed ? 0 : 1));
  out[t] = in[t] + first;
}

// A lane takes its neighbour's value.
template <bool kWaits = true>
DEVICE u32 from_neighbour(u32 value) {
  u32 taken;
  asm volatile("ds_bpermute_b32 %0, %1, %2\n s_waitcnt lgkmcnt(%3)\n v_mov_b32 %0, %0\n s_waitcnt lgkmcnt(0)"
               : "=&v"(taken)
               : "v"(4 * (thread() ^ 1)), "v"(value), "n"(kWaits ? 0 : 1));
  return taken;
}

TWINS(early_permute) { out[t] = from_neighbour<kFixed>(in[t ^ 1]); }

template <bool kPadded = true>
DEVICE void load_to_lds(const u32* source, u32* row) {
  asm volatile("s_mov_b32 m0, %1\n .if %2\n s_nop 0\n .endif\n global_load_lds_dword %0, off" ::"v"(source),
               "s"(__builtin_amdgcn_readfirstlane(lds_address(row))), "n"(kPadded ? 1 : 0)
               : "memory");
}

TWINS(early_lds) {
  load_to_lds(in + t, lds + t);
  if (kFixed) wait_for_memory();
  out[t] = lds_read(lds + t);
}

// The one use of a read that may do without a wait, given enough MFMAs in between. It adds zeros.
TWINS(early_addend) {
  u32 zero;
  lds_write(lds + t, 0);
  out[t] = in[t];
  asm volatile(
      "ds_read_b32 %0, %1\n s_nop 1\n .rept %4\n v_mfma_f32_16x16x32_bf16 a[0:3], %3, %3, 0\n .endr\n"
      "global_atomic_pk_add_bf16 %2, %0, off\n s_waitcnt lgkmcnt(0)"
      : "=&v"(zero)
      : "v"(lds_address(lds + t)), "v"(spare), "v"(U32x4{}), "n"(kFixed ? 8 : 7)
      : "a0", "a1", "a2", "a3");
}

// Races

// The order that LLVM 21 gives __syncthreads().
TWINS(wait_after_barrier) {
  load_to_lds(in + (t ^ 64), lds + t);
  if (kFixed) wait_for_memory();
  barrier();
  wait_for_memory();
  out[t] = lds_read(lds + (t ^ 64));
}

TWINS(read_after_write) {
  lds_write(lds + (t ^ 64), in[t ^ 64]);
  kFixed ? synchronise() : wait_for_lds();
  out[t] = lds_read(lds + t);
}

TWINS(write_after_read) {
  lds_write(lds + t, in[t ^ 64]);
  synchronise();
  out[t] = lds_read(lds + (t ^ 64));
  if (kFixed) barrier();
  lds_write(lds + t, 0);
}

TWINS(read_in_flight) {
  u32 value;
  lds_write(lds + t, in[t ^ 64]);
  synchronise();
  asm volatile("ds_read_b32 %0, %1\n s_waitcnt lgkmcnt(%3)\n s_barrier\n ds_write_b32 %2, %2\n s_waitcnt lgkmcnt(0)"
               : "=&v"(value)
               : "v"(lds_address(lds + (t ^ 64))), "v"(lds_address(lds + t)), "n"(kFixed ? 0 : 1));
  out[t] = value;
}

// In both twins wave 1 reads twice what wave 0 overwrites, and the first read goes unused. Only one uses the second.
// The wave that should come later idles, for longer than the simulator lets a wave run at a time.
template <bool kFixed, int kLaterWave>
DEVICE void racing_reads(u32* out, const u32* in, u32 t, u32* lds) {
  u32 value = in[t];
  lds_write(lds + t, value);
  synchronise();
  const u32 wave = __builtin_amdgcn_readfirstlane(t / 64);
  _Pragma("nounroll") for (int i = 0; wave == kLaterWave && i < 2000; ++i) asm volatile("s_nop 0");
  if (wave == 0) {
    lds_write(lds + 64 + t, value);
  } else {
    lds_read(lds + t);
    const u32 second = lds_read(lds + t);
    if (!kFixed) value = second;
  }
  synchronise();
  out[t] = value;
}
TWINS(used_before_write) { racing_reads<kFixed, 0>(out, in, t, lds); }
TWINS(used_after_write) { racing_reads<kFixed, 1>(out, in, t, lds); }

// Wave 0's own atomic must not hide its write from wave 1's.
TWINS(atomic_after_write) {
  if (t < 64) {
    lds_write(lds + t, 0);
    lds_add(lds + t, 1);
  }
  kFixed ? synchronise() : wait_for_lds();
  if (t >= 64) lds_add(lds + t - 64, 1);
  out[t] = in[t];
}

// Both waves add to each word, and one does not wait. The other's atomic must not hide that, whichever came last.
TWINS(atomic_in_flight) {
  lds_write(lds + t, 0);
  synchronise();
  const u32 term = in[t ^ 64];
  lds_add(lds + t, 0);
  lds_add(lds + (t ^ 64), term);
  if (kFixed || t < 64) wait_for_lds();
  barrier();
  out[t] = t < 64 ? lds_read(lds + t) : in[t];
}

// Undefined data

// Reading garbage is allowed as long as it is masked away.
TWINS(uninitialised_lds) {
  asm volatile("ds_write_b16 %0, %1" ::"v"(lds_address(lds + t)), "v"(in[t]) : "memory");
  out[t] = (in[t] & 0xffff0000) | (lds_read(lds + t) & (kFixed ? 0xffff : 0x1ffff));
}

TWINS(unwritten_memory) {
  u32 garbage = spare[1 + t];
  asm volatile("" : "+v"(garbage));
  spare[256 + t] = garbage;
  out[t] = t < (kFixed ? 128 : 127) ? in[t] : garbage;
}

TWINS(uninitialised_counter) {
  if (kFixed) lds_write(lds + t, 0);
  lds_add(lds + t, in[t]);
  out[t] = lds_read(lds + t);
}

// Two lanes add to one word, and the first may add garbage.
TWINS(undefined_term) {
  const u32 garbage = lds_read(lds + 128 + t);
  lds_write(lds + t, 0);
  lds_add(lds + (t & ~1), t % 2 == 0 && !kFixed ? garbage : 0);
  out[t] = in[t] + lds_read(lds + t);
}

// The odd lanes hold garbage, and pass it to the even ones.
TWINS(undefined_neighbour) {
  const u32 garbage = lds_read(lds + t);
  const u32 taken = from_neighbour(t % 2 == 1 ? garbage : 0);
  out[t] = in[t] + (t % 2 == kFixed ? taken : 0);
}

TWINS(undefined_branch) {
  if (lds_read(lds + t) % 2 == 0 || kFixed) out[t] = in[t];
}

TWINS(undefined_address) { out[t] = in[t ^ (lds_read(lds + t) & (kFixed ? 0 : 1))]; }

// Garbage in one row of an operand spoils that row of the product alone.
TWINS(undefined_matrix_row) {
  using Halves = _Float16 __attribute__((ext_vector_type(8)));
  const u32 garbage = lds_read(lds + t);
  const U32x4 a = {t % 16 == 1 ? garbage : 0, 0, 0, 0};
  const U32x4 b = {0x3c003c00, 0, 0, 0};
  const F32x4 sums = __builtin_amdgcn_mfma_f32_16x16x32_f16((Halves)a, (Halves)b, F32x4{}, 0, 0, 0);
  out[t] = in[t] + __builtin_bit_cast(u32, (float)sums[kFixed ? 0 : 1]);
}

using Operand = int __attribute__((ext_vector_type(8)));

// The first sum of a product of FP8 and FP4, with scales of 1.
DEVICE u32 fp8_by_fp4(Operand a, Operand b) {
  u32 one = 127;
  asm("" : "+v"(one));
  const F32x4 sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(a, b, F32x4{}, 0, 4, 0, one, 0, one);
  return __builtin_bit_cast(u32, (float)sums[0]);
}

// Garbage in FP8 may be a NaN, which zeros do not hide.
TWINS(undefined_fp8) {
  Operand a{};
  a[7] = t % 16 == (kFixed ? 1 : 0) ? lds_read(lds + t) : 0;
  out[t] = in[t] + fp8_by_fp4(a, Operand{});
}

// Zeros hide garbage in FP4. The last 32 values along K meet the upper FP8 registers of the upper 32 lanes.
TWINS(undefined_fp4) {
  Operand a{};
  Operand b{};
  a[4] = t % 64 / 16 == (kFixed ? 1 : 2) ? 0x08 : 0;
  b[0] = t % 64 >= 48 ? lds_read(lds + t) : 0;
  out[t] = in[t] + fp8_by_fp4(a, b);
}

// Ends

TWINS(stuck_barrier) {
  if (t == 0) lds_write(lds, 0);
  synchronise();
  // Wave 0 waits for a flag that wave 1 raises.
  if (t >= 64 && !kFixed) barrier();
  u32 flag;
  do {
    asm volatile("ds_or_rtn_b32 %0, %1, %2\n s_waitcnt lgkmcnt(0)" : "=v"(flag) : "v"(lds_address(lds)), "v"(t / 64));
  } while (flag == 0);
  out[t] = in[t];
}

TWINS(endless_loop) {
  for (u32 i = 0; i != 99; i += kFixed ? 1 : 2) asm volatile("s_nop 0" : "+s"(i));
  out[t] = in[t];
}

// Hazards: the faulty kernel is one wait state short.

#define PAD(states) ".rept " #states " - %[missing]\n s_nop 0\n .endr\n"
#define SHORT [missing] "n"(kFixed ? 0 : 1)

TWINS(matrix_result) {
  u32 zero;
  asm volatile("s_nop 1\n v_mfma_f32_16x16x32_bf16 a[0:3], %1, %1, 0\n" PAD(8) "v_accvgpr_read_b32 %0, a0"
               : "=v"(zero)
               : "v"(U32x4{}), SHORT
               : "a0", "a1", "a2", "a3");
  out[t] = in[t] + zero;
}

TWINS(fp8_result) {
  u32 zero;
  asm volatile("s_nop 1\n v_mfma_f32_32x32x64_f8f6f4 a[0:15], %1, %2, 0 cbsz:4\n" PAD(20) "v_accvgpr_read_b32 %0, a0"
               : "=v"(zero)
               : "v"(U32x4{}), "v"(Operand{}), SHORT
               : "a0", "a15");
  out[t] = in[t] + zero;
}

// Sums are forwarded only between instructions of the same length.
TWINS(mixed_sums) {
  asm volatile("s_nop 1\n v_mfma_f32_16x16x128_f8f6f4 a[0:3], %1, %0, 0 blgp:4\n" PAD(
                   10) "v_mfma_f32_16x16x128_f8f6f4 a[0:3], %0, %0, a[0:3] cbsz:4 blgp:4" ::"v"(U32x4{}),
               "v"(Operand{}), SHORT
               : "a0", "a1", "a2", "a3");
  out[t] = in[t];
}

TWINS(converted_half) {
  u32 zero;
  asm volatile("v_cvt_pk_fp8_f32 %0, %1, %1 op_sel:[0,0,1]\n" PAD(1) "v_cvt_pk_fp8_f32 %0, %1, %1"
               : "=&v"(zero)
               : "v"(0), SHORT);
  out[t] = in[t] + zero;
}

TWINS(dpp_source) {
  u32 value;
  asm volatile("v_mov_b32 %0, %1\n" PAD(2) "v_mov_b32_dpp %0, %0 quad_perm:[1,0,3,2]"
               : "=&v"(value)
               : "v"(in[t ^ 1]), SHORT);
  out[t] = value;
}

TWINS(scalar_address) {
  u32 value;
  asm volatile("s_nop 0\n v_readfirstlane_b32 s20, %1\n v_readfirstlane_b32 s21, %2\n" PAD(
                   5) "global_load_dword %0, %3, s[20:21]\n s_waitcnt vmcnt(0)"
               : "=v"(value)
               : "v"((u32)(u64)in), "v"((u32)((u64)in >> 32)), "v"(4 * t), SHORT
               : "s20", "s21");
  out[t] = value;
}

TWINS(converted_byte) {
  u32 zero = 0;
  asm volatile("v_cvt_scalef32_pk_fp4_f32 %0, 0, 0, 1.0 op_sel:[0,0,1,0]\n" PAD(1) "v_mov_b32 %0, %0"
               : "+v"(zero)
               : SHORT);
  out[t] = in[t] + zero;
}

TWINS(store_data) {
  asm volatile("global_store_dwordx4 %0, v[20:23], off\n" PAD(2) "v_mov_b32 v21, 0" ::"v"(spare + 4 * t), SHORT
               : "v21");
  out[t] = in[t];
}

TWINS(lds_base) {
  load_to_lds<kFixed>(in + t, lds + t);
  wait_for_memory();
  out[t] = lds_read(lds + t);
}

// Coherence

TWINS(memory_between_waves) {
  spare[1 + t] = in[t ^ 64];
  if (kFixed) barrier();
  asm volatile("" ::: "memory");
  out[t] = spare[1 + (t ^ 64)];
}

enum Step { store_sc1 = 1, drain = 2, write_back = 4, invalidate = 8, load_sc1 = 16 };

// Two workgroups each store a part, and the last to arrive adds them.
template <int kSteps>
DEVICE void hand_off(u32* out, const u32* in, u32* spare, u32 t, u32* lds) {
  const auto parts = __builtin_amdgcn_make_buffer_rsrc(spare + 64, 0, 1024, 0x20000);
  __builtin_amdgcn_raw_buffer_store_b32(in[t] & 0xffff << 16 * group(), parts, 512 * group() + 4 * t, 0,
                                        kSteps & store_sc1 ? 16 : 0);
  if (kSteps & drain) wait_for_memory();
  barrier();
  if (t == 0) {
    if (kSteps & write_back) asm volatile("buffer_wbl2 sc1\n s_waitcnt vmcnt(0)" ::: "memory");
    lds_write(lds, count(spare));
    if (kSteps & invalidate) asm volatile("buffer_inv sc1" ::: "memory");
  }
  synchronise();
  if (lds_read(lds) == 0) return;
  constexpr int kScope = kSteps & load_sc1 ? 16 : 0;
  out[t] = __builtin_amdgcn_raw_buffer_load_b32(parts, 4 * t, 0, kScope) +
           __builtin_amdgcn_raw_buffer_load_b32(parts, 512 + 4 * t, 0, kScope);
}

#define HAND_OFF(name, steps, forgotten) \
  TWINS(name) { hand_off<(steps) & ~(kFixed ? 0 : forgotten)>(out, in, spare, t, lds); }
HAND_OFF(undrained_stores, store_sc1 | drain | load_sc1, drain)
HAND_OFF(cached_store, store_sc1 | drain | load_sc1, store_sc1)
HAND_OFF(cached_load, store_sc1 | drain | load_sc1, load_sc1)
HAND_OFF(undrained_release, drain | write_back | invalidate, drain)
HAND_OFF(missing_release, drain | write_back | invalidate, write_back)
HAND_OFF(missing_acquire, drain | write_back | invalidate, invalidate)
