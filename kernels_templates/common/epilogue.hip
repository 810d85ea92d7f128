// From one tile's sums to its outputs: a transform, then a sink. Rows and columns count within the tile.
#pragma once
#include "common/output.hip"
#include "common/transform.hip"

// An activated tile is finished in spans: the fewest fragments of 16 columns that give whole blocks of outputs.
constexpr int kSpanOutputs = greater(kRequantises ? block_size(kWeightFormat) : 8, kGated ? kGateRun : 16);
constexpr int kSpanColumns = kGated ? 2 * kSpanOutputs : kSpanOutputs;
static_assert(!kActivates || (kTileN % kSpanColumns == 0 && kCompiledN % kSpanColumns == 0));

struct Epilogue {
  using Packed = OutputSink::Packed;

  const KernelArguments& arguments;
  const Tile& tile;
  OutputSink sink;
  Transform transform;

  // Make it early: alpha may be a load.
  METHOD Epilogue(const KernelArguments& args, const Tile& own_tile, float sum_scale = 1.0f)
      : arguments(args), tile(own_tile), sink(args, own_tile), transform(args, own_tile, sum_scale) {
#ifdef __AMDGCN__
    // The compiler would load these arguments just ahead of the first store, and wait for them there.
    asm volatile("" ::"s"(sink.matrix()), "s"(args.c_row_stride), "s"(args.bias), "s"(args.bias_dtype),
                 "s"(args.column_alpha));
#endif
  }

  // Any Quad whose column is a multiple of 4. What lies beyond the output is dropped.
  METHOD void store(int row, int column, const Quad& sums) const {
    if (!tile.has_row(row) || !tile.has_column(column)) return;
    sink.store(row, column, transform.at_column(sums, column));
  }

  // Stands in for store() where there is an activation: makes four outputs from `output` on, out of the Quads that
  // sums_at(column) gives of this row. The whole wave calls this, and neighbouring lanes take neighbouring outputs.
  template <typename SumsAt>
  METHOD void store_activated(bool wanted, int row, u32 output, SumsAt sums_at) const {
    store_transformed(wanted, row, output,
                      [&](int, int column) { return transform.at_column(sums_at(column), column); });
  }

  // Four outputs are made of the Quad at this column, and if they are gated of a second one.
  DEVICE int column_of(u32 output, int quad = 0) {
    constexpr int kApart = kGateRun == 1 ? 4 : kGateRun;
    return (kGated ? output / kGateRun * 2 * kGateRun + output % kGateRun : output) + quad * kApart;
  }

  // store_activated(), where values_at(quad, column) has applied alpha and bias.
  template <typename ValuesAt>
  METHOD void store_transformed(bool wanted, int row, u32 output, ValuesAt values_at) const {
    const int column = column_of(output);
    const bool exists = wanted && tile.has_row(row) && tile.has_column(column);
    Quad values = {};
    if (exists) {
      const Quad first = values_at(0, column);
      const Quad second = kGated ? values_at(1, column_of(output, 1)) : first;
      UNROLL for (int i = 0; i < 4; ++i) {
        const float* const pair = (i < 2 ? first : second).value + i % 2 * 2;
        values.value[i] = kGated && kGateRun == 1 ? transform.activated(pair[0], pair[1])
                                                  : transform.activated(first.value[i], second.value[i]);
      }
    }
    if constexpr (kRequantises) {
      sink.store_quantised(experts_of(arguments), exists, row, output, values);
    } else if (exists) {
      sink.store(row, output, values);
    }
  }

  // Whether store_plain() may stand in for store(): all columns are alike, and every Quad is one aligned access.
  METHOD bool is_plain() const {
    return !kSwapped && kCompiledN % 4 == 0 && !transform.has_bias() && !transform.has_column_alpha() &&
           sink.rows_align_to(sizeof(Packed));
  }

  // For a Quad within the output.
  METHOD void store_plain(int row, int column, const Quad& sums) const {
    *reinterpret_cast<Packed*>(sink.address(row, column)) = sink.pack(transform.without_bias(sums));
  }

  // For a kernel that stores from its registers, at the places that the sink gives it.
  METHOD Packed outputs(const Quad& sums, const Quad& bias) const { return sink.pack(transform.with_bias(sums, bias)); }
};
