#include "kernel/grouped_judge.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"

namespace fp4jit {
namespace {

constexpr std::int64_t kMultiplicationsComparedWhole = std::int64_t{1} << 26;
constexpr std::int64_t kSampledOutputs = 8192;
constexpr std::int64_t kSampledRows = 256;
constexpr std::int64_t kSampledSums = std::int64_t{1} << 19;  // terms
constexpr std::int64_t kBytesDownloadedWhole = std::int64_t{2} << 20;
// No tile has fewer outputs in a row.
constexpr std::int64_t kNarrowestPiece = 8;
// A block differs from the reference's only where one of its values lies within the kernel's error of a tie.
constexpr double kMostNearBlocks = 0.05;

// `count` indices that reach from the first to the last of `total`, or all of them.
std::vector<std::int64_t> spread_over(std::int64_t total, std::int64_t count, Random& random) {
  count = std::min(count, total);
  std::vector<std::int64_t> indices(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t first = i * total / count;
    indices[i] = first + (i == 0 ? 0 : static_cast<std::int64_t>(random.bits() % ((i + 1) * total / count - first)));
  }
  if (count > 1) indices.back() = total - 1;
  return indices;
}

}  // namespace

// A matrix on the device, of which only the rows that are asked for come to the host, unless it is small.
class GroupedJudge::Rows {
 public:
  Rows(Device& device, const void* data, TakenRows shape, bool whole)
      : device_(device), data_(static_cast<const std::uint8_t*>(data)), shape_(shape) {
    if (!whole && shape.bytes() > kBytesDownloadedWhole) return;
    all_.resize(shape.bytes());
    device.download(all_.data(), data, all_.size());
  }

  [[nodiscard]] bool is_whole() const { return !all_.empty(); }

  double value(std::int64_t row, std::int64_t column) {
    const std::uint8_t* const values = bytes_at(row * shape_.row_bytes(), shape_.row_bytes());
    if (is_unscaled(shape_.dtype)) return load_value(shape_.dtype, values, column);
    const std::int64_t count = shape_.scale_row_bytes;
    const std::uint8_t scale =
        count == 0 ? 127 : bytes_at(shape_.scales_offset() + row * count, count)[column / block_size(Format::mxfp4)];
    if (shape_.dtype == DType::fp8) return double{e4m3_value(values[column])} * e8m0_value(scale);
    return double{kE2m1Values[values[column / 2] >> (column % 2 * 4) & 15]} * e8m0_value(scale);
  }

  // One code cannot tell, so there its whole block does.
  bool is_unwritten(std::int64_t row, std::int64_t column) {
    const std::int64_t unit = is_unscaled(shape_.dtype) ? 1 : block_size(Format::mxfp4);
    const std::uint8_t* const first =
        bytes_at(row * shape_.row_bytes(), shape_.row_bytes()) + bytes_of(shape_.dtype, column / unit * unit);
    return std::all_of(first, first + bytes_of(shape_.dtype, unit), [](auto byte) { return byte == kOutputPoison; });
  }

 private:
  const std::uint8_t* bytes_at(std::int64_t offset, std::int64_t count) {
    if (is_whole()) return all_.data() + offset;
    const auto [part, is_new] = parts_.try_emplace(offset, count);
    if (is_new) device_.download(part->second.data(), data_ + offset, count);
    return part->second.data();
  }

  Device& device_;
  const std::uint8_t* data_;
  TakenRows shape_;
  Bytes all_;
  std::map<std::int64_t, Bytes> parts_;
};

GroupedJudge::GroupedJudge(Device& device, const GroupedOperands& operands)
    : device_(device),
      operands_(operands),
      rows_(rows_with_experts(operands)),
      requantised_(operands.problem.grouping == Grouping::moe_up && quantises_in_epilogue(operands.problem)),
      output_((requantised_ ? intermediate_rows(operands.problem, device.info().target)
                            : TakenRows{operands.problem.out_dtype, 1, output_columns(operands.problem)})
                  .with_rows(grouped_rows(operands.problem, operands.problem.m))),
      piece_width_(requantised_ ? block_size(format_of(operands.problem.op)) : kNarrowestPiece) {}

std::optional<std::string> GroupedJudge::check_product(const void* c, bool partial) {
  Rows got(device_, c, output_, partial);
  if (partial) {
    std::vector<Piece> written = sample_of_written(got);
    if (written.empty() && !rows_.empty()) return "no output was written";
    add_references(written);
    return compare(written, got);
  }
  if (!pieces_) add_references(pieces_.emplace(sample_of_all()));
  if (auto fault = compare(*pieces_, got)) return fault;
  return check_coverage(got);
}

// The pieces of a large sample go through all columns in turn.
std::vector<GroupedJudge::Piece> GroupedJudge::sample_of_all() const {
  const Problem& problem = operands_.problem;
  const std::int64_t across = ceil_div(output_.k, piece_width_);
  const bool whole = std::ssize(rows_) * problem.n <= kMultiplicationsComparedWhole / problem.k;
  Random random(1);
  const auto rows = spread_over(std::ssize(rows_), whole ? std::ssize(rows_) : kSampledRows, random);
  const std::int64_t wanted = std::max(kSampledOutputs / piece_width_, across);
  const std::int64_t each = whole ? across : std::min(ceil_div(wanted, std::ssize(rows)), across);
  std::vector<Piece> pieces;
  for (const std::int64_t row : rows) {
    for (std::int64_t i = 0; i < each; ++i) {
      pieces.push_back({static_cast<std::size_t>(row), std::ssize(pieces) % across * piece_width_, {}});
    }
  }
  return pieces;
}

std::vector<GroupedJudge::Piece> GroupedJudge::sample_of_written(Rows& got) const {
  std::vector<Piece> written;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    for (std::int64_t first = 0; first < output_.k; first += piece_width_) {
      if (!got.is_unwritten(rows_[row].row, first)) written.push_back({row, first, {}});
    }
  }
  Random random(1);
  std::vector<Piece> pieces;
  for (const std::int64_t index : spread_over(std::ssize(written), kSampledOutputs / 4 / piece_width_, random)) {
    pieces.push_back(written[index]);
  }
  return pieces;
}

void GroupedJudge::add_references(std::vector<Piece>& pieces) const {
  WideRow input;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    Piece& piece = pieces[i];
    const GroupedRow& row = rows_[piece.row];
    if (i == 0 || pieces[i - 1].row != piece.row) input = input_of(operands_, row);
    piece.want = outputs_of(operands_, input, row.expert, piece.first, std::min(piece_width_, output_.k - piece.first));
  }
}

std::optional<std::string> GroupedJudge::compare(const std::vector<Piece>& pieces, Rows& got) const {
  std::int64_t near_blocks = 0;
  for (const Piece& piece : pieces) {
    const GroupedRow& row = rows_[piece.row];
    const auto fault_at = [&](std::int64_t index, std::string_view found) {
      return fmt::format("C[{},{}], of expert {}, is {}, not {:.9g} +- {:.2g} {}", row.row, piece.first + index,
                         row.expert, found, piece.want[index].value, piece.want[index].error,
                         requantised_ ? "quantised" : "rounded");
    };
    std::vector<double> values(piece.want.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (got.is_unwritten(row.row, piece.first + i)) return fault_at(i, "unwritten");
      values[i] = got.value(row.row, piece.first + i);
      if (!requantised_ && !is_within(output_.dtype, piece.want[i], values[i])) {
        return fault_at(i, fmt::format("{:.9g}", values[i]));
      }
    }
    const BlockMatch match = requantised_ ? match_block(operands_, piece.want, values) : BlockMatch::exact;
    if (match == BlockMatch::wrong) return fault_at(0, fmt::format("{:.9g}, the first of a wrong block", values[0]));
    near_blocks += match == BlockMatch::near ? 1 : 0;
  }
  if (static_cast<double>(near_blocks) <= 2 + kMostNearBlocks * static_cast<double>(pieces.size())) return std::nullopt;
  return fmt::format("{} of {} blocks are quantised otherwise than the reference's", near_blocks, pieces.size());
}

// Of the rows that have come to the host. Those of a layer that no expert has are scratch.
std::optional<std::string> GroupedJudge::check_coverage(Rows& got) const {
  std::map<std::int64_t, bool> has_expert;
  if (got.is_whole()) {
    for (std::int64_t row = 0; !is_routed(operands_.problem) && row < output_.rows; ++row) has_expert[row] = false;
    for (const GroupedRow& row : rows_) has_expert[row.row] = true;
  } else if (pieces_) {
    for (const Piece& piece : *pieces_) has_expert[rows_[piece.row].row] = true;
  }
  for (const auto& [row, wanted] : has_expert) {
    for (std::int64_t column = 0; column < output_.k; column += piece_width_) {
      if (got.is_unwritten(row, column) != wanted) continue;
      return fmt::format("C[{},{}] is {}", row, column,
                         wanted ? "unwritten" : "written, though no expert has that row");
    }
  }
  return std::nullopt;
}

std::optional<std::string> GroupedJudge::check_sum(const void* c, const void* y) const {
  const Problem& problem = operands_.problem;
  std::vector<std::int64_t> row_of_slot(operands_.ids.size(), -1);
  for (const GroupedRow& row : rows_) row_of_slot[row.slot] = row.row;
  Rows terms(device_, c, output_, false);
  Rows got(device_, y, {output_.dtype, problem.m, problem.n}, false);
  Random random(1);
  for (const std::int64_t token : spread_over(problem.m, 2 + kSampledSums / (problem.n * problem.topk), random)) {
    for (std::int64_t column = 0; column < problem.n; ++column) {
      Bounded want;
      for (std::int64_t slot = token * problem.topk; slot < (token + 1) * problem.topk; ++slot) {
        if (row_of_slot[slot] < 0) continue;
        const double term =
            terms.value(row_of_slot[slot], column) * (operands_.weight_on_input ? 1 : operands_.slot_weights[slot]);
        want.value += term;
        want.error += 0x1p-19 * std::abs(term);
      }
      const double value = got.value(token, column);
      if (!got.is_unwritten(token, column) && is_within(output_.dtype, want, value)) continue;
      return fmt::format("y[{},{}] is {:.9g}, not the weighted sum {:.9g}", token, column, value, want.value);
    }
  }
  return std::nullopt;
}

}  // namespace fp4jit
