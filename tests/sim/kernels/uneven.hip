// For the tests of grids whose workgroups differ. Each finds its length in `in`, and notes in `out` that it ran.

// One workgroup fills a compute unit, and each turn keeps its matrix units busy for 2048 cycles.
KERNEL(multiply) {
  SHARED u32 lds[24000];
  const u32 turns = in[group()];
  if (turns == 0) return;
  lds_write(lds + thread(), 0);
  for (u32 i = 0; i < 8 * turns; ++i) {
    asm volatile(".rept 8\n v_mfma_f32_32x32x16_bf16 a[0:15], v[0:3], v[0:3], a[0:15]\n .endr" ::: "v3", "a15");
  }
  out[group()] = 1;
}

// A workgroup of 256 threads reads its own 16 KiB in each turn, of at most four. They follow 4096 lengths.
KERNEL(read) {
  const U32x4* const own = (const U32x4*)(in + 4096) + 4096 * group();
  U32x4 sums = {};
  for (u32 turn = 0; turn < in[group()]; ++turn) {
    _Pragma("unroll") for (u32 i = 0; i < 4; ++i) sums += own[1024 * turn + 256 * i + thread()];
  }
  if (sums[0] + sums[1] + sums[2] + sums[3] == 1) out[0] = 1;
}
