// The epilogue's first half: from a tile's sums to the values of its outputs.
#pragma once
#include "common/activation.hip"
#include "common/numbers.hip"
#include "common/tile.hip"

// The sums of four adjacent columns of one output row.
struct alignas(16) Quad {
  float value[4];

  METHOD Quad& operator+=(const Quad& other) {
    UNROLL for (int i = 0; i < 4; ++i) value[i] += other.value[i];
    return *this;
  }
};

// What one column's sums are multiplied by, and what is then added.
struct ColumnTerms {
  float alpha;
  float bias;
};

class Transform {
 public:
  // Sums are multiplied by `sum_scale`, a power of two, before alpha.
  METHOD Transform(const KernelArguments& args, const Tile& tile, float sum_scale)
      : args_(args),
        tile_(tile),
        sum_scale_(sum_scale),
        alpha_(args.alpha_device ? args.alpha * *args.alpha_device : args.alpha),
        up_alpha_(alpha_) {
    if constexpr (kGrouped) {
      if (const float* const factors = experts_of(args).expert_alpha) {
        alpha_ *= factors[(kGated ? 2 : 1) * tile.expert];
        if constexpr (kGated) up_alpha_ *= factors[2 * tile.expert + 1];
      }
    }
  }

  METHOD bool has_bias() const { return args_.bias != nullptr; }
  METHOD bool has_column_alpha() const { return args_.column_alpha != nullptr; }

  // Adding -0 changes nothing, not even a zero's sign.
  DEVICE Quad no_bias() { return {{-0.0f, -0.0f, -0.0f, -0.0f}}; }

  METHOD u32 bias_bits_at(int column) const { return bits_at(args_.bias, args_.bias_dtype, index_of(column)); }
  METHOD float bias_of(u32 bits) const { return value_of_bits(bits, args_.bias_dtype); }
  METHOD float bias_at(int column) const { return bias_of(bias_bits_at(column)); }

  // For each column_of(i). All loads are under way at once.
  template <int kCount, typename ColumnOf>
  METHOD void biases_at(ColumnOf column_of, float (&bias)[kCount]) const {
    values_at(args_.bias, args_.bias_dtype, [&](int i) { return index_of(column_of(i)); }, bias);
  }

  // Without the column's own.
  METHOD float shared_alpha_at(int column) const {
    return kGated && static_cast<u32>(column) / kGateRun % 2 ? up_alpha_ : alpha_;
  }

  METHOD float alpha_at(int column) const {
    const float alpha = shared_alpha_at(column);
    return __builtin_expect(has_column_alpha(), 0) ? alpha * args_.column_alpha[index_of(column)] : alpha;
  }

  METHOD float with_terms(float sum, const ColumnTerms& terms) const {
    return multiply_add(sum * sum_scale_, terms.alpha, terms.bias);
  }

  // These two are for columns that have no alpha of their own.
  METHOD Quad without_bias(Quad sums) const {
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = sums.value[i] * sum_scale_ * alpha_;
    return sums;
  }
  METHOD Quad with_bias(Quad sums, const Quad& bias) const {
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = with_terms(sums.value[i], {alpha_, bias.value[i]});
    return sums;
  }

  METHOD Quad at_column(Quad sums, int column) const {
    if (!kGated && !has_bias() && !has_column_alpha()) return without_bias(sums);
    Quad bias = no_bias();
    if (has_bias()) biases_at([&](int i) { return column + i; }, bias.value);
    UNROLL for (int i = 0; i < 4; ++i) sums.value[i] = with_terms(sums.value[i], {alpha_at(column + i), bias.value[i]});
    return sums;
  }

  METHOD float activated(float gate, float up) const { return activate(gate, up, args_.limit); }

 private:
  METHOD i64 index_of(int column) const {
    return kSwapped ? 0 : (kGrouped ? i64{tile_.expert} * kCompiledN : 0) + tile_.weight_row(column);
  }

  const KernelArguments& args_;
  const Tile& tile_;
  float sum_scale_;
  float alpha_;  // where gated, of the gate columns
  float up_alpha_;
};
