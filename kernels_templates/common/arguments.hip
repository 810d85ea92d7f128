// The parameter block of every product kernel. The host compiles this file too, so the two cannot drift apart.
// Strides are in bytes. In a swapped product `a` is the caller's B and `b` the caller's A.
#pragma once
#include "common/rows_arguments.hip"

// What a kernel needs for its first loads. These are passed as scalars, which gfx950 can preload into registers.
struct LeadingArguments {
  const unsigned char* b;
  const unsigned char* b_scale;
  const unsigned char* a;
  const unsigned char* a_scale;
  long long a_row_stride;
  long long b_row_stride;
  int rows;     // the caller's M
  int batches;  // the caller's L
};

// The parts of a workspace behind its counters, in their order. A program gives each its size.
enum class Region { prepared, partials, widened };
constexpr int kRegions = static_cast<int>(Region::widened) + 1;

// Some rows of one expert, in a list of them. One without rows ends the list.
struct alignas(8) ListedTile {
  int first_row;
  unsigned short expert;
  unsigned short rows;
};

// A list has room for the most row tiles that any routing needs.
struct TileList {
  ListedTile* tiles;  // null where each slot is a tile of its own
  int length;
  int tile_rows;
};

// Of the steps around a grouped product.
constexpr int kListThreads = 256;
constexpr int kSumThreads = 128;
constexpr int kSumColumns = 8;  // of one thread

// What a grouped product takes besides. A slot is one choice of an expert by one token.
struct ExpertArguments {
  TileList list;
  TileList next_list;  // of the layer's next product, which is made with this one's
  const void* ids;     // of each slot's expert, or else the groups' ends or counts
  const int* expert_map;
  const unsigned char* slot_weights;
  int* inputs_of_rows;       // the row of A that each row of C takes
  int* rows_of_slots;        // -1 for a slot that adds nothing
  RowsArguments conversion;  // where A must be converted first
  const float* expert_alpha;
  unsigned char* c_scale;       // where C is FP4 or FP8
  const float* c_global_scale;  // where C is quantised under one
  unsigned char* y;             // the weighted sum of C's rows
  long long y_row_stride;
  int wide_ids;  // they have 64 bits
  int global_experts;
  int slot_weight_dtype;  // a DType
  int weighs_input;       // a slot's weight multiplies its token, and A has a row for each slot
  int is_listed;          // an earlier product of this call has waited for the list, and for the caller's operands
  int listing_groups;     // the first workgroups of fp4jit_list make the lists, and the others convert A
  int stacked_rows;       // of each expert, where their scales are one matrix whose tiles they do not fill; else 0
};

struct TrailingArguments {
  unsigned char* c;
  long long c_row_stride;
  long long a_batch_stride;
  long long a_scale_batch_stride;
  long long b_batch_stride;
  long long b_scale_batch_stride;
  long long c_batch_stride;
  const unsigned char* bias;
  const float* column_alpha;
  const float* alpha_device;
  const float* a_global_scale_device;
  unsigned int* counters;
  unsigned char* regions[kRegions];
  float alpha;
  float a_global_scale;
  int bias_dtype;  // a DType
  float limit;
#ifdef GROUPED_PRODUCT
  ExpertArguments experts;  // the host appends them
#endif
};

struct KernelArguments : LeadingArguments, TrailingArguments {};

#define KERNEL_PARAMETERS                                                                                     \
  const unsigned char *b, const unsigned char *b_scale, const unsigned char *a, const unsigned char *a_scale, \
      long long a_row_stride, long long b_row_stride, int rows, int batches, const TrailingArguments trailing
#define KERNEL_ARGUMENTS \
  KernelArguments { {b, b_scale, a, a_scale, a_row_stride, b_row_stride, rows, batches}, trailing }
