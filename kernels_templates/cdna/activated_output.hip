// Stores an activated tile from sums that any thread can read. A thread keeps to four outputs of each row, so it
// needs the alpha and bias of their columns only once.
#pragma once
#include "cdna/partition.hip"
#include "common/epilogue.hip"

class ActivatedOutput {
 public:
  // Make it early where registers allow: a bias is a load.
  METHOD explicit ActivatedOutput(const Epilogue& epilogue) : epilogue_(epilogue) {
    const Transform& transform = epilogue.transform;
    const auto column = [](int i) INLINED { return Epilogue::column_of(own_output(), i / 4) + i % 4; };
    UNROLL for (int i = 0; i < kColumns; ++i) terms_[i] = {transform.shared_alpha_at(column(i)), -0.0f};
    if (__builtin_expect(transform.has_column_alpha(), false)) {
      UNROLL for (int i = 0; i < kColumns; ++i) terms_[i].alpha = transform.alpha_at(column(i));
    }
    if (!transform.has_bias()) return;
    float bias[kColumns];
    transform.biases_at(column, bias);
    UNROLL for (int i = 0; i < kColumns; ++i) terms_[i].bias = bias[i];
  }

  // All threads call this. sums_at(line, column) gives the sums of the tile's row_of(line).
  template <typename RowOf, typename SumsAt>
  METHOD void store(u32 lines, RowOf row_of, SumsAt sums_at) const {
    const u32 own_line = static_cast<u32>(thread_id()) / kLineThreads;
    const u32 of_wave = wave_id() * kWaveSize / kLineThreads;
    _Pragma("nounroll") for (u32 first = 0; first + of_wave < lines; first += kLinesAtOnce) {
      const u32 line = first + own_line;
      const bool wanted = line < lines && (kThreads % kLineThreads == 0 || own_line < kLinesAtOnce);
      epilogue_.store_transformed(wanted, row_of(line), own_output(), [&](int quad, u32 column) INLINED {
        Quad values = sums_at(line, column);
        UNROLL for (int i = 0; i < 4; ++i) values.value[i] =
            epilogue_.transform.with_terms(values.value[i], terms_[4 * quad + i]);
        return values;
      });
    }
  }

 private:
  static constexpr int kColumns = kGated ? 8 : 4;
  static constexpr u32 kLineThreads = kTileN / kColumns;
  static constexpr u32 kLinesAtOnce = kThreads / kLineThreads;
  static_assert(!kActivates || kLinesAtOnce > 0);

  DEVICE u32 own_output() { return static_cast<u32>(thread_id()) % kLineThreads * 4; }

  const Epilogue& epilogue_;
  ColumnTerms terms_[kColumns];
};
