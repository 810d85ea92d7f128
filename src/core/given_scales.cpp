#include "core/given_scales.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "core/tensors.hpp"

namespace fp4jit {

ScaleFit fit_of_shuffled_scales(const Fp4Shape& shape, std::span<const std::int64_t> batch_axes,
                                std::span<const std::int64_t> sizes) {
  if (shape.rows == 0) return ScaleFit::fits;
  const std::int64_t total = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies<>());
  if (is_stacked(shape.scale_layout)) {
    // Further rows would be those of other experts, and nothing says which of them the codes are.
    const std::int64_t rows = shape.rows * shape.l;
    const bool fits = total >= scale_bytes_read(shape.scale_layout, rows, blocks_per_row(shape)) &&
                      total <= scale_bytes(shape.scale_layout, rows, blocks_per_row(shape));
    return fits ? ScaleFit::fits : ScaleFit::wrong_size;
  }
  const ScaleGrid grid = padded_scale_grid(shape.scale_layout, shape.rows, blocks_per_row(shape));
  const std::int64_t padded = grid.rows * grid.columns;
  const std::int64_t read = scale_bytes_read(shape.scale_layout, shape.rows, blocks_per_row(shape));

  // Scales that were shuffled across the batches may have as many bytes, so the shape must show the batches unless
  // there is no padding at all.
  const bool unpadded = read == shape.rows * grid.columns && total == shape.l * read;
  const bool shows_batches = sizes.size() > batch_axes.size() &&
                             std::ranges::equal(sizes.first(batch_axes.size()), batch_axes) &&
                             (sizes.size() > batch_axes.size() + 1 || total == shape.l * padded);
  if (shape.l > 1 && !unpadded && !shows_batches) return ScaleFit::batches_unclear;

  // Engines give one matrix many shapes, so only its bytes count. Any beyond the padding must be further rows.
  const std::int64_t bytes = total / shape.l;
  return bytes >= read && (bytes <= padded || sizes.back() == grid.columns) ? ScaleFit::fits : ScaleFit::wrong_size;
}

float default_global_scale(float largest_finite_magnitude) {
  constexpr float kLargestProduct = 6 * 448;
  if (largest_finite_magnitude == 0) return 1.0F;
  return std::max(largest_finite_magnitude / kLargestProduct, std::numeric_limits<float>::min());
}

}  // namespace fp4jit
