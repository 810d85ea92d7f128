// What `run` and `quantize` share: tensors from .npy files, and their copies on a device.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "core/given_scales.hpp"
#include "core/names.hpp"
#include "core/tensors.hpp"
#include "fp4jit/fp4jit.hpp"
#include "lib/npy.hpp"

namespace fp4jit::cli {

struct Tensor {
  const char* flag;
  std::string file;
  NpyArray array;

  Tensor(const char* its_flag, const std::string& path) : flag(its_flag), file(path), array(read_npy(path)) {}

  [[noreturn]] void refuse(std::string_view wanted) const {
    reject("{} {} is {} {}, but {}", flag, file, name_of(array.type), shape_text(array), wanted);
  }

  [[nodiscard]] DType float_type() const {
    const auto dtype = dtype_of(array.type);
    if (!dtype || dtype == DType::fp4) refuse("it must be uint16 (bf16 bits), float16 or float32");
    return *dtype;
  }

  // Flat, or with trailing axes that make up a row. A transposed matrix has the right count, and must not pass.
  [[nodiscard]] bool has_rows_of(std::int64_t columns) const {
    std::int64_t trailing = 1;
    for (auto axis = array.shape.rbegin(); axis != array.shape.rend() && trailing < columns; ++axis) trailing *= *axis;
    return array.shape.size() <= 1 || trailing == columns;
  }

  // (rows, L, columns) has the right count too. Batches that are stacked along one axis pass.
  [[nodiscard]] bool has_batch_first(std::int64_t l, std::int64_t rows) const {
    std::int64_t leading = 1;
    for (auto axis = array.shape.begin(); axis != array.shape.end() && leading < l; ++axis) leading *= *axis;
    return array.shape.size() <= 1 || rows == 0 || leading == l || leading == l * rows;
  }

  void require_matrices(std::int64_t l, std::int64_t rows, std::int64_t columns) const {
    if (array.count() != l * rows * columns || !has_rows_of(columns) || !has_batch_first(l, rows)) {
      refuse(fmt::format("--shape and the layouts call for ({}{}, {})", l == 1 ? "" : fmt::format("{}, ", l), rows,
                         columns));
    }
  }

  void require_bytes() const {
    if (array.type != NpyType::uint8) refuse("codes and their block scales must be uint8");
  }

  // Gives the bytes of one batch.
  [[nodiscard]] std::int64_t require_scales(const Fp4Shape& shape) const {
    require_bytes();
    const std::int64_t columns = blocks_per_row(shape);
    const std::int64_t padded = shape.l * scale_bytes(shape.scale_layout, shape.rows, columns);
    if (shape.scale_layout == Layout::plain) {
      require_matrices(shape.l, shape.rows, columns);
    } else if (array.count() != padded && fit_of_shuffled_scales(shape, {&shape.l, 1}, array.shape) != ScaleFit::fits) {
      refuse(fmt::format("these scales take {} bytes in the {} layout", padded, name_of(shape.scale_layout)));
    }
    return array.count() / shape.l;
  }

  // The GEMV task pads its vector with rows that do not count.
  [[nodiscard]] std::int64_t rows_held(const Fp4Shape& shape) const {
    const bool padded = shape.rows == 1 && array.shape.size() == 3 && array.shape[0] == shape.l && array.shape[1] > 1 &&
                        array.shape[2] == shape.k / 2;
    return padded ? array.shape[1] : shape.rows;
  }
};

// Device copies that live until the call is done.
class Uploads {
 public:
  explicit Uploads(const Handle& handle) : handle_(handle) {}

  void* add(const Bytes& bytes) {
    if (bytes.empty()) return nullptr;
    memory_.emplace_back(handle_, bytes.size()).upload(bytes.data(), bytes.size());
    return memory_.back().data();
  }

  void download(const void* address, Bytes& bytes) const {
    handle_.synchronize();
    if (!bytes.empty()) std::ranges::find(memory_, address, &Memory::data)->download(bytes.data(), bytes.size());
  }

 private:
  const Handle& handle_;
  std::vector<Memory> memory_;
};

}  // namespace fp4jit::cli
