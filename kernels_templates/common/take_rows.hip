// Converts rows of A where a row has a scale of its own or becomes FP8. kRowThreads neighbouring threads share a row,
// block by block. The generator also defines kRowThreads, a row's kTakenBlocks, kTakenRowBytes and kTakenScaleBytes,
// and chooses the TakenRow, of fp8_row.hip or nvidia/fold.hip.
#pragma once
#include "common/given_block.hip"
#include "common/workgroup.hip"

// A row to convert, and where it comes from.
struct RowSource {
  bool exists;
  u32 taken_row;
  u32 row;
  bool is_weighed;
  float weight;
};

// Over the threads of a row. The whole workgroup calls this.
DEVICE u32 greatest_in_row(u32 own) {
  UNROLL for (int lanes = 1; lanes < lesser(kRowThreads, kWaveSize); lanes *= 2) own =
      greater(own, from_other_lane(own, lanes));
  if constexpr (kRowThreads > kWaveSize) {
    WORKGROUP_MEMORY u32 of_waves[kConvertingThreads / kWaveSize];
    const u32 thread = thread_id();
    if (thread % kWaveSize == 0) of_waves[thread / kWaveSize] = own;
    sync_workgroup();
    UNROLL for (u32 wave = 0; wave < kRowThreads / kWaveSize; ++wave) {
      own = greater(own, of_waves[thread / kRowThreads * (kRowThreads / kWaveSize) + wave]);
    }
    sync_workgroup();
  }
  return own;
}

DEVICE void take_row(const RowsArguments& args, const RowSource& source) {
  const u32 first = static_cast<u32>(thread_id()) % kRowThreads;
  const auto read = [&](u32 block) {
    GivenBlock<> given(args, source.row, block, source.exists && block < kRowBlocks);
    if (source.is_weighed) given.weigh(source.weight);
    return given;
  };
  // The cache holds a thread's further blocks.
  constexpr u32 kHeldBlocks = lesser(2 * kRowThreads, kTakenBlocks);
  const GivenBlock<> held[2] = {read(first), read(first + kRowThreads)};
  TakenRow taken(args, source.taken_row, source.row, source.exists);
  if constexpr (TakenRow::kSurveys) {
    UNROLL for (u32 i = 0; i * kRowThreads < kHeldBlocks; ++i) taken.survey(held[i].largest());
    _Pragma("unroll 2") for (u32 block = kHeldBlocks; block < kRowBlocks; block += kRowThreads) {
      taken.survey(read(block + first).largest());
    }
    taken.settle([](u32 own) { return greatest_in_row(own); });
  }
  if (first == 0) taken.store_scale();
  UNROLL for (u32 i = 0; i * kRowThreads < kHeldBlocks; ++i) taken.store(first + i * kRowThreads, held[i]);
  _Pragma("unroll 1") for (u32 block = kHeldBlocks; block < kTakenBlocks; block += kRowThreads) {
    taken.store(block + first, read(block + first));
  }
}

// As workgroup `group` of `groups`.
template <typename SourceOf>
DEVICE void take_rows(const RowsArguments& args, u32 group, u32 groups, SourceOf source_of) {
  constexpr u32 kAtOnce = kConvertingThreads / kRowThreads;
  _Pragma("unroll 1") for (u32 first = group * kAtOnce; first < args.rows; first += groups * kAtOnce) {
    const u32 row = first + static_cast<u32>(thread_id()) / kRowThreads;
    take_row(args, row < args.rows ? source_of(row) : RowSource{});
  }
}
