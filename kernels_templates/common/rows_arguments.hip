// What a step takes that converts the rows of A. The host compiles this file too.
#pragma once

constexpr int kConvertingThreads = 256;

// Strides are in bytes. Taken rows have no gaps, not even between batches.
struct RowsArguments {
  const unsigned char* given;
  const unsigned char* given_scales;
  long long row_stride;
  long long batch_stride;
  long long scale_batch_stride;
  unsigned char* taken;
  unsigned char* taken_scales;
  const float* global_scale_device;
  float global_scale;
  int rows;  // taken, of one batch
};
