// For the tests of launches and of their estimates.

// Each workgroup notes its place in the order of execution, from 1.
KERNEL(arrivals) {
  if (thread() == 0) out[group()] = count(spare) + 1;
}

// An array that is indexed at run time lives in scratch.
KERNEL(private_array) {
  u32 values[128];
  for (u32 i = 0; i < 128; ++i) values[i] = in[i] + thread();
  out[thread()] = values[in[thread()] % 128];
}

KERNEL(empty) {}

// A workgroup of 256 threads reads 64 KiB.
DEVICE void read_block(u32* out, const u32* in, u32 block) {
  U32x4 sums = {};
  _Pragma("unroll") for (u32 i = 0; i < 16; ++i) sums += ((const U32x4*)in)[4096 * block + 256 * i + thread()];
  if (sums[0] + sums[1] + sums[2] + sums[3] == 1) out[0] = 1;
}
KERNEL(read_own) { read_block(out, in, group()); }
KERNEL(read_same) { read_block(out, in, 0); }

// Four scalar loads, each after the last has returned.
DEVICE void read_scalars(const u32* in, u32 stride) {
  _Pragma("unroll") for (u32 i = 0; i < 4; ++i) {
    u32 value;
    asm volatile("s_load_dword %0, %1, 0\n s_waitcnt lgkmcnt(0)" : "=s"(value) : "s"(in + i * stride));
  }
}
KERNEL(scalars_near) { read_scalars(in, 1); }
KERNEL(scalars_apart) { read_scalars(in, 256); }

DEVICE void read_lds(u32 stride) {
  SHARED u32 lds[10240];
  lds_write(lds + thread() * stride, 0);
  for (int i = 0; i < 64; ++i) lds_read(lds + thread() * stride);
}
KERNEL(all_banks) { read_lds(1); }
KERNEL(one_bank) { read_lds(64); }

KERNEL(one_counter) {
  SHARED u32 counter;
  lds_write(&counter, 0);
  for (int i = 0; i < 256; ++i) lds_add(&counter, 1);
}

KERNEL(multiply) {
  for (int i = 0; i < 512; ++i) {
    asm volatile(".rept 8\n v_mfma_f32_32x32x16_bf16 a[0:15], v[0:3], v[0:3], a[0:15]\n .endr" ::: "v3", "a15");
  }
}

KERNEL(release) { asm volatile("buffer_wbl2 sc1\n s_waitcnt vmcnt(0)"); }
