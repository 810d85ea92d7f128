// The parameter blocks of the kernels that are no tuned products. The host compiles this file too.
#pragma once

constexpr int kUtilityThreads = 256;

// A dense FP4 tensor. A null pointer leaves that part out of a repack.
struct Fp4Buffers {
  unsigned char* codes;
  unsigned char* scales;
  long long code_batch_stride;
  long long scale_batch_stride;
  int stacked_rows;  // of each batch, where the scales of all are one matrix; else 0
};

// For quantise, dequantise and repack. Each thread takes one place in a grid of blocks that covers the padding of the
// scales it writes.
struct TensorArguments {
  Fp4Buffers input;
  Fp4Buffers output;
  unsigned char* values;
  long long value_row_stride;
  const float* global_scale_device;
  float global_scale;
  int rows;
  int blocks;  // per row
  int padded_rows;
  int padded_blocks;
  int column_major_scales;
  int batches;
  // How many gate rows follow each other. A repack reorders the rows where these differ.
  int input_gate_run;
  int output_gate_run;
};

// A workgroup of the reference product computes this many outputs.
constexpr int kReferenceRows = 16;
constexpr int kReferenceColumns = kUtilityThreads / kReferenceRows;

struct ReferenceSums {
  float value;
  float magnitude;
};

struct ReferenceArguments {
  Fp4Buffers a;  // unscaled activations take the place of the codes
  Fp4Buffers b;
  ReferenceSums* sums;
  const unsigned char* c;
  unsigned int* doubts;
  int m;
  int n;
  int k;
  float alpha;
  float tolerance;  // per unit of magnitude
};
