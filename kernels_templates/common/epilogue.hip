// From sums to outputs: alpha, bias, rounding and the store.
#pragma once
#include "common/numbers.hip"
#include "common/problem.hip"

// The sums of four adjacent columns of one output row.
struct alignas(16) Quad {
  float value[4];

  METHOD Quad& operator+=(const Quad& other) {
    UNROLL for (int i = 0; i < 4; ++i) value[i] += other.value[i];
    return *this;
  }
};

class Epilogue {
 public:
  static constexpr int kBytes = kOutType == DType::fp32 ? 4 : 2;
  using Packed = Words<kBytes>;

  // Make it early: alpha may be a load. Sums are multiplied by `sum_scale`, a power of two, before alpha.
  METHOD Epilogue(const KernelArguments& args, int batch, float sum_scale = 1.0f)
      : args_(args),
        c_(args.c + batch * args.c_batch_stride),
        sum_scale_(sum_scale),
        alpha_(args.alpha_device ? args.alpha * *args.alpha_device : args.alpha) {
#ifdef __AMDGCN__
    // The compiler would load these arguments just ahead of the first store, and wait for them there.
    asm volatile("" ::"s"(c_), "s"(args.c_row_stride), "s"(args.bias), "s"(args.bias_dtype));
#endif
  }

  // Writes row m from column n, a multiple of 4, as far as the output reaches.
  METHOD void store(int m, int n, Quad sums) const {
    const int columns = rows_n(args_);
    if (m >= rows_m(args_) || n >= columns) return;
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = sums.value[i] * sum_scale_ * alpha_;
    if (args_.bias) {
      UNROLL for (int i = 0; i < 4; ++i) sums.value[i] += bias_at(kSwapped ? 0 : lesser(n + i, columns - 1));
    }

    // A swapped product is written transposed.
    const i64 column_stride = kSwapped ? args_.c_row_stride : kBytes;
    u8* const first = c_ + (kSwapped ? 0 : m * args_.c_row_stride) + n * column_stride;
    const Packed packed = pack(sums);
    const bool whole = (!kSwapped && kCompiledN % 4 == 0) || n + 4 <= columns;
    if (whole && column_stride == kBytes && reinterpret_cast<u64>(first) % sizeof(Packed) == 0) {
      *reinterpret_cast<Packed*>(first) = packed;
      return;
    }
    UNROLL for (int i = 0; i < 4; ++i) {
      if (whole || n + i < columns) store_one(first + i * column_stride, packed, i);
    }
  }

  // The parts of store(), for a kernel that writes an unswapped product with wider stores of its own.
  METHOD bool rows_align_to(int bytes) const { return (reinterpret_cast<u64>(c_) | args_.c_row_stride) % bytes == 0; }
  METHOD u8* address(int m, int n) const { return c_ + m * args_.c_row_stride + static_cast<i64>(n) * kBytes; }

  METHOD Packed outputs(Quad sums, const Quad& bias) const {
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = sums.value[i] * sum_scale_ * alpha_ + bias.value[i];
    return pack(sums);
  }

  // Whether store_plain() may stand in for store(): there is no bias, and every Quad is one aligned access.
  METHOD bool is_plain() const {
    return !kSwapped && kCompiledN % 4 == 0 && !args_.bias && rows_align_to(sizeof(Packed));
  }

  // For a Quad within the output.
  METHOD void store_plain(int m, int n, Quad sums) const {
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = sums.value[i] * sum_scale_ * alpha_;
    *reinterpret_cast<Packed*>(address(m, n)) = pack(sums);
  }

  METHOD float bias_at(int n) const {
    if (args_.bias_dtype == static_cast<int>(DType::fp32)) return reinterpret_cast<const float*>(args_.bias)[n];
    const u32 bits = reinterpret_cast<const u16*>(args_.bias)[n];
    return args_.bias_dtype == static_cast<int>(DType::bf16) ? as_float(bits << 16) : fp16_value(bits);
  }

 private:
  DEVICE Packed pack(const Quad& outputs) {
    Packed packed;
    UNROLL for (int i = 0; i < kBytes; ++i) {
      packed[i] = kBytes == 4 ? as_bits(outputs.value[i])
                              : round_pair<kOutType>(outputs.value[2 * i % 4], outputs.value[2 * i % 4 + 1]);
    }
    return packed;
  }

  DEVICE void store_one(u8* address, const Packed& packed, int index) {
    if constexpr (kBytes == 4) {
      *reinterpret_cast<u32*>(address) = packed[index];
    } else {
      *reinterpret_cast<u16*>(address) = packed[index / 2] >> (index % 2 * 16);
    }
  }

  const KernelArguments& args_;
  u8* c_;
  float sum_scale_;
  float alpha_;
};
