// One workgroup's piece of work, as the scheduler hands it out. Kernels count rows and columns within their tile, and
// only the tile knows which rows of which matrices those are.
#pragma once
#include "common/problem.hip"

struct Range {
  int begin;
  int end;
};

struct Matrices {
  const u8* a;
  const u8* a_scale;
  const u8* b;
  const u8* b_scale;
};

// A row is a row of activations and of the output. A column is a row of weights.
struct Tile {
  Matrices inputs;
  int batch;
  int m;  // its first row
  int n;  // its first column
  int m_end;
  int n_end;
  int slice;    // which part of K
  Range steps;  // of that part, for a kernel that walks K in order
  int expert;   // 0 without a grouping

  // Where A is gathered: the row of A for each row of C, or null and that of the tile's only row.
  const int* inputs_of_rows;
  int lone_input;

  METHOD int rows() const { return lesser(m_end - m, kTileM); }
  METHOD bool has_row(int row) const { return m + row < m_end; }
  METHOD bool has_column(int column) const { return n + column < n_end; }

  // What lies beyond a matrix becomes its last row: what that yields is never stored, and no padding is ever read.
  METHOD int input_row(int row) const {
    const int real = lesser(m + row, m_end - 1);
    return !kGathers ? real : inputs_of_rows ? inputs_of_rows[real] : lone_input;
  }
  METHOD int weight_row(int column) const { return row_at_column(lesser(n + column, n_end - 1)); }

  // For a column that counts from the matrix's first. Runs of gate and up rows come from the two halves in turn.
  DEVICE int row_at_column(u32 column) {
    if constexpr (!kJoinsHalves) return column;
    return column / (2 * kGateRun) * kGateRun + column % kGateRun + column / kGateRun % 2 * (kCompiledN / 2);
  }

  // In C, where a gate column and its up column make one.
  METHOD int first_output() const { return kGated ? static_cast<u32>(n) / 2 : n; }
  METHOD int output_row(int row) const { return m + row; }
};
