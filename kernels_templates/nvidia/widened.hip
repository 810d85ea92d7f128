// Weights that a step ahead of the product has widened to E5M2, in the workspace. A record holds one step of a column
// of tiles: an image with a row for each row of weights, and then a word for each math thread.
#pragma once
#include "nvidia/images.hip"

constexpr int kWidenedImageBytes = kTileN * kStepK;
static_assert(!kWidensAhead ||
              (kWidenedBytes == round_up(kWidenedImageBytes + 4 * kMathThreads, 1024) && kWavesK == 1));

// The word's low bytes are the scales that the thread's two rows still lack. Without this bit, they are the same
// throughout each row of a span that starts at an even step.
constexpr u32 kIsUnfolded = 1 << 16;

DEVICE u32& own_scales(u8* record) { return at<u32>(record + kWidenedImageBytes + 4 * thread_id()); }

// The tensor cores give lane 4g + t the sums of rows g and g + 8.
DEVICE int own_widened_row(int row) { return 16 * warp_id() + 8 * row + lane_id() / 4; }

DEVICE u8* widened_record(const KernelArguments& args, const Tile& tile, int step) {
  const i64 column = i64{tile.batch} * ceil_div(kCompiledN, kTileN) + static_cast<u32>(tile.n) / kTileN;
  return region(args, Region::widened) + (column * kSteps + step) * kWidenedBytes;
}
