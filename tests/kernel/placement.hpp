// Puts a product's operands on the device as awkwardly as the interface allows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/operands.hpp"
#include "device/buffer.hpp"

namespace fp4jit::test {

// Gaps are in bytes, and multiples of 16 for inputs.
struct Placement {
  std::int64_t a_row_gap = 0;
  std::int64_t b_row_gap = 0;  // ignored by layouts without a row stride
  std::int64_t c_row_gap = 0;
  std::int64_t batch_gap = 0;
  bool shared_a = false;  // one matrix serves every batch; see share_first_batches
  bool shared_b = false;
  bool interleaved_c = false;  // C is [m, l, n]
  bool least_aligned = false;  // every pointer has only the alignment that the interface asks for
  bool scalars_on_device = false;
};

std::string to_string(const Placement& placement);

// Makes every batch of a shared operand equal to its first.
void share_first_batches(const Placement& placement, Operands& operands);

// Batches of rows in one allocation, with a filler in every gap.
class PlacedTensor {
 public:
  struct Geometry {
    std::int64_t batches = 0;
    std::int64_t rows = 0;
    std::int64_t row_bytes = 0;
    std::int64_t row_stride = 0;
    std::int64_t batch_stride = 0;
    std::int64_t lead = 0;  // bytes before the first row
    std::int64_t tail = 0;  // and after the last
  };

  PlacedTensor() = default;
  // `contents` has its batches at equal distances, and dense rows within each. If it is empty, all is filler.
  PlacedTensor(Device& device, const Geometry& geometry, std::uint8_t filler, const Bytes& contents);

  [[nodiscard]] std::byte* data() const { return memory_.size() == 0 ? nullptr : memory_.data() + geometry_.lead; }
  [[nodiscard]] const Geometry& geometry() const { return geometry_; }

  void write(const Bytes& contents) const;
  // The rows, densely. Counts the bytes around them that have lost their filler.
  Bytes read(std::int64_t& stray_bytes) const;

 private:
  // A stretch of the allocation that is moved in one piece, and the rows in it. Vast gaps are never touched.
  struct Run {
    std::int64_t begin;
    std::int64_t end;
    std::vector<std::int64_t> lines;
  };
  [[nodiscard]] std::int64_t offset_of(std::int64_t line) const;

  Device* device_ = nullptr;
  Geometry geometry_;
  std::uint8_t filler_ = 0;
  Buffer memory_;
  std::vector<Run> runs_;
};

// Inputs end where their data ends and have NaN in every gap. C starts poisoned, between guards.
class PlacedOperands {
 public:
  PlacedOperands(Device& device, const Operands& operands, const Placement& placement = {});

  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  void poison() const { c_.write({}); }
  // C, densely. Throws if anything around it was written.
  [[nodiscard]] Bytes output() const;

 private:
  std::vector<PlacedTensor> inputs_;
  PlacedTensor c_;
  Arguments arguments_;
};

}  // namespace fp4jit::test
