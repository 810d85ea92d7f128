#include "placement.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "core/reference.hpp"

namespace fp4jit::test {
namespace {

using Geometry = PlacedTensor::Geometry;

constexpr std::int64_t kGuardBytes = 4096;
constexpr std::uint8_t kNanInEveryType = 0xFF;

std::int64_t alignment_of_rows(std::int64_t row_bytes) { return std::gcd(row_bytes, 16); }

void share_first_batch(std::int64_t batches, Bytes& bytes) {
  const std::size_t size = bytes.size() / batches;
  for (std::int64_t batch = 1; batch < batches; ++batch) std::copy_n(bytes.data(), size, bytes.data() + batch * size);
}

Geometry matrix_geometry(const Problem& problem, const Placement& placement, std::int64_t rows, std::int64_t row_bytes,
                         std::int64_t row_gap, bool shared) {
  const std::int64_t row_stride = row_bytes + row_gap;
  return {.batches = shared ? 1 : problem.l,
          .rows = rows,
          .row_bytes = row_bytes,
          .row_stride = row_stride,
          .batch_stride = shared ? 0 : rows * row_stride + placement.batch_gap,
          .lead = placement.least_aligned ? alignment_of_rows(row_bytes) : 0};
}

// A batch of scales is one row, as long as kernels may read.
Geometry scale_geometry(const Fp4Shape& shape, const Placement& placement, bool shared) {
  const std::int64_t columns = blocks_per_row(shape);
  const std::int64_t alignment = shape.scale_layout == Layout::plain ? alignment_of_rows(columns) : 16;
  return {.batches = shared ? 1 : shape.l,
          .rows = 1,
          .row_bytes = scale_bytes_read(shape.scale_layout, shape.rows, columns),
          .batch_stride = shared ? 0 : scale_matrix_bytes(shape) + placement.batch_gap,
          .lead = placement.least_aligned ? alignment : 0};
}

Geometry a_scale_geometry(const Problem& problem, const Placement& placement) {
  if (problem.a_dtype != DType::fp8) return scale_geometry(a_shape(problem), placement, placement.shared_a);
  const std::int64_t row_bytes = fp8_scale_bytes(rule_of(problem), problem.k);
  return {.batches = placement.shared_a ? 1 : problem.l,
          .rows = 1,
          .row_bytes = problem.m * row_bytes,
          .batch_stride = placement.shared_a || row_bytes == 0 ? 0 : problem.m * row_bytes + placement.batch_gap,
          .lead = placement.least_aligned ? alignment_of_rows(row_bytes) : 0};
}

Geometry output_geometry(const Problem& problem, const Placement& placement) {
  Geometry geometry = matrix_geometry(problem, placement, problem.m, bytes_of(problem.out_dtype, problem.n),
                                      placement.c_row_gap, false);
  if (placement.interleaved_c) {
    geometry.batch_stride = geometry.row_stride;
    geometry.row_stride *= problem.l;
  }
  geometry.lead = kGuardBytes + (placement.least_aligned ? bytes_of(problem.out_dtype, 1) : 0);
  geometry.tail = kGuardBytes;
  return geometry;
}

Bytes bytes_of_float(float value) {
  Bytes bytes(sizeof(float));
  store_value(DType::fp32, bytes.data(), 0, value);
  return bytes;
}

}  // namespace

std::string to_string(const Placement& placement) {
  return fmt::format("gaps={},{},{},{}{}{}{}{}{}", placement.a_row_gap, placement.b_row_gap, placement.c_row_gap,
                     placement.batch_gap, placement.shared_a ? " shared_a" : "", placement.shared_b ? " shared_b" : "",
                     placement.interleaved_c ? " interleaved_c" : "", placement.least_aligned ? " least_aligned" : "",
                     placement.scalars_on_device ? " scalars_on_device" : "");
}

void share_first_batches(const Placement& placement, Operands& operands) {
  if (placement.shared_a) {
    for (Bytes* bytes : {&operands.a, &operands.a_scale}) share_first_batch(operands.problem.l, *bytes);
  }
  if (placement.shared_b) {
    for (Bytes* bytes : {&operands.b, &operands.b_scale}) share_first_batch(operands.problem.l, *bytes);
  }
}

PlacedTensor::PlacedTensor(Device& device, const Geometry& geometry, std::uint8_t filler, const Bytes& contents)
    : device_(&device), geometry_(geometry), filler_(filler) {
  std::vector<std::pair<std::int64_t, std::int64_t>> starts;
  starts.reserve(geometry.batches * geometry.rows);
  for (std::int64_t line = 0; line < geometry.batches * geometry.rows; ++line)
    starts.emplace_back(offset_of(line), line);
  if (geometry.batch_stride < geometry.row_stride && geometry.batches > 1) std::sort(starts.begin(), starts.end());
  const std::int64_t size = starts.back().first + geometry.row_bytes + geometry.tail;
  constexpr std::int64_t kReach = 16 * kGuardBytes;
  for (const auto& [start, line] : starts) {
    const std::int64_t begin = std::max<std::int64_t>(start - kReach, 0);
    if (runs_.empty() || begin > runs_.back().end) runs_.push_back({begin, 0, {}});
    runs_.back().end = std::min(start + geometry.row_bytes + kReach, size);
    runs_.back().lines.push_back(line);
  }
  memory_ = Buffer(device, size);
  write(contents);
}

std::int64_t PlacedTensor::offset_of(std::int64_t line) const {
  return geometry_.lead + line / geometry_.rows * geometry_.batch_stride + line % geometry_.rows * geometry_.row_stride;
}

void PlacedTensor::write(const Bytes& contents) const {
  const std::int64_t batch_bytes = std::ssize(contents) / geometry_.batches;
  for (const Run& run : runs_) {
    Bytes image(run.end - run.begin, filler_);
    for (const std::int64_t line : run.lines) {
      if (contents.empty()) break;
      const std::int64_t source = line / geometry_.rows * batch_bytes + line % geometry_.rows * geometry_.row_bytes;
      std::memcpy(image.data() + offset_of(line) - run.begin, contents.data() + source, geometry_.row_bytes);
    }
    device_->upload(memory_.data() + run.begin, image.data(), image.size());
  }
}

Bytes PlacedTensor::read(std::int64_t& stray_bytes) const {
  Bytes contents(geometry_.batches * geometry_.rows * geometry_.row_bytes);
  for (const Run& run : runs_) {
    Bytes image(run.end - run.begin);
    device_->download(image.data(), memory_.data() + run.begin, image.size());
    for (const std::int64_t line : run.lines) {
      std::uint8_t* row = image.data() + offset_of(line) - run.begin;
      std::memcpy(contents.data() + line * geometry_.row_bytes, row, geometry_.row_bytes);
      std::memset(row, filler_, geometry_.row_bytes);
    }
    if (image != Bytes(image.size(), filler_)) stray_bytes += std::ssize(image) - std::ranges::count(image, filler_);
  }
  return contents;
}

PlacedOperands::PlacedOperands(Device& device, const Operands& operands, const Placement& placement)
    : c_(device, output_geometry(operands.problem, placement), kOutputPoison, {}) {
  const Problem& problem = operands.problem;
  const auto place = [&](const Geometry& geometry, const Bytes& contents) {
    return inputs_.emplace_back(device, geometry, kNanInEveryType, contents).data();
  };
  const auto place_array = [&](const Bytes& contents, std::int64_t alignment) {
    return place({1, 1, std::ssize(contents), 0, 0, placement.least_aligned ? alignment : 0}, contents);
  };
  const auto place_scalar = [&](float value) {
    return reinterpret_cast<float*>(place_array(bytes_of_float(value), 4));
  };

  const Geometry a = matrix_geometry(problem, placement, problem.m, bytes_of(problem.a_dtype, problem.k),
                                     placement.a_row_gap, placement.shared_a);
  const Geometry b = matrix_geometry(problem, placement, problem.n, problem.k / 2,
                                     problem.b_layout == Layout::plain ? placement.b_row_gap : 0, placement.shared_b);
  const Geometry a_scale = a_scale_geometry(problem, placement);
  const Geometry b_scale = scale_geometry(b_shape(problem), placement, placement.shared_b);
  arguments_ = {.a = place(a, operands.a),
                .a_scale = operands.a_scale.empty() ? nullptr : place(a_scale, operands.a_scale),
                .b = place(b, operands.b),
                .b_scale = place(b_scale, operands.b_scale),
                .c = c_.data(),
                .bias = operands.bias.empty() ? nullptr : place_array(operands.bias, bytes_of(operands.bias_dtype, 1)),
                .bias_dtype = operands.bias_dtype,
                .alpha = operands.alpha,
                .a_global_scale = operands.a_global_scale};

  if (const auto* factors = reinterpret_cast<const std::uint8_t*>(operands.column_alpha.data()); factors != nullptr) {
    const Bytes bytes(factors, factors + operands.column_alpha.size() * sizeof(float));
    arguments_.column_alpha = reinterpret_cast<const float*>(place_array(bytes, sizeof(float)));
  }

  // Dense operands leave their strides to the library.
  if (to_string(placement) != to_string(Placement{})) {
    arguments_.a_strides = {a.row_stride, a.batch_stride, a_scale.batch_stride};
    arguments_.b_strides = {b.row_stride, b.batch_stride, b_scale.batch_stride};
    arguments_.c_strides = {c_.geometry().row_stride, c_.geometry().batch_stride};
  }
  if (placement.scalars_on_device) {
    arguments_.alpha = -0.5F;
    arguments_.alpha_device = place_scalar(-2 * operands.alpha);
    if (takes_global_scale(problem)) {
      arguments_.a_global_scale = 7;
      arguments_.a_global_scale_device = place_scalar(operands.a_global_scale);
    }
  }
}

Bytes PlacedOperands::output() const {
  std::int64_t stray_bytes = 0;
  Bytes c = c_.read(stray_bytes);
  if (stray_bytes != 0) reject("{} bytes around the rows of C were overwritten", stray_bytes);
  return c;
}

}  // namespace fp4jit::test
