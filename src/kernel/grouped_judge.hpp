// Judges what a grouped or an activated product has left on the device. A small one is compared whole, and a large one
// in a seeded sample of its outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/grouped_reference.hpp"
#include "device/device.hpp"

namespace fp4jit {

class GroupedJudge {
 public:
  // Both must outlive the judge, and the operands stay as they are.
  GroupedJudge(Device& device, const GroupedOperands& operands);

  // C is dense, and was poisoned. The first check computes the reference. A run of only some tiles is `partial`.
  [[nodiscard]] std::optional<std::string> check_product(const void* c, bool partial);

  // For a layer's second product: whether y is the weighted sum of C's rows.
  [[nodiscard]] std::optional<std::string> check_sum(const void* c, const void* y) const;

  // Of C.
  [[nodiscard]] TakenRows output_rows() const { return output_; }

 private:
  // Some neighbouring outputs of one row.
  struct Piece {
    std::size_t row = 0;  // in rows_
    std::int64_t first = 0;
    std::vector<Bounded> want;
  };
  class Rows;

  [[nodiscard]] std::vector<Piece> sample_of_all() const;
  [[nodiscard]] std::vector<Piece> sample_of_written(Rows& got) const;
  void add_references(std::vector<Piece>& pieces) const;
  [[nodiscard]] std::optional<std::string> compare(const std::vector<Piece>& pieces, Rows& got) const;
  [[nodiscard]] std::optional<std::string> check_coverage(Rows& got) const;

  Device& device_;
  const GroupedOperands& operands_;
  std::vector<GroupedRow> rows_;
  bool requantised_;
  TakenRows output_;
  std::int64_t piece_width_;
  std::optional<std::vector<Piece>> pieces_;
};

}  // namespace fp4jit
