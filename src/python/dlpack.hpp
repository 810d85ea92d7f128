// Python tensors, seen through DLPack without a copy. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "fp4jit/types.hpp"

namespace fp4jit::python {

namespace nb = nanobind;

[[noreturn]] inline void wrong_type(const std::string& message) { throw nb::type_error(message.c_str()); }

// For an attribute that every call reads, since a look-up by C string would make a new string each time.
inline nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

// For a class of fp4jit._tensors, which the first call leaves in `type`.
bool is_of_class(nb::handle object, const char* name, PyObject*& type);

struct Place {
  enum Kind { host, cuda, hip } kind = host;
  int ordinal = 0;

  friend auto operator<=>(const Place&, const Place&) = default;
};

std::string place_text(Place place);

inline constexpr int kMaxRank = 8;
using Sizes = std::span<const std::int64_t>;

struct Tensor {
  const char* name = "";  // of the argument, for messages
  nb::object source;      // null for an argument that was left out
  nb::ndarray<nb::ro> exported;
  std::byte* data = nullptr;
  Place place;
  nb::dlpack::dtype dtype;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};  // in bytes

  explicit operator bool() const { return source.is_valid(); }
  [[nodiscard]] Sizes sizes() const { return Sizes(shape).first(rank); }
  [[nodiscard]] Sizes leading(int but) const { return Sizes(shape).first(rank > but ? rank - but : 0); }
  [[nodiscard]] std::int64_t element_bytes() const { return dtype.bits * dtype.lanes / 8; }
};

enum class Access { read, write };

// Under `any`, a tensor without axes gets the shape [1].
enum class Axes { some, any };

// The tensor has at least one axis.
Tensor read_tensor(nb::handle object, const char* name, Access access = Access::read, Axes axes = Axes::some);

// The stream that the tensor's framework would use now.
Stream current_stream(const Tensor& tensor);

nb::list list_of(Sizes sizes);

// A new dense tensor of the same framework and device.
Tensor empty_like(const Tensor& like, Sizes shape, std::string_view dtype, const char* name);

// The framework's product of two tensors of one value each.
Tensor scalar_product(const Tensor& left, const Tensor& right);

// Bytes from the pool of the graph that the tensor's framework is capturing, or None if it has no such pools.
nb::object graph_scratch(const Tensor& like, std::size_t bytes);

bool is_fp32(const Tensor& tensor);

// Each raises TypeError for any other dtype.
DType value_dtype(const Tensor& tensor);
bool is_int64_or_else_int32(const Tensor& tensor);
void require_int32(const Tensor& tensor);
void require_fp32(const Tensor& tensor);
void require_fp8(const Tensor& tensor);
void require_codes(const Tensor& tensor);
void require_scales(const Tensor& tensor, Format format);

void require_same_place(const Tensor& tensor, const Tensor& first);

}  // namespace fp4jit::python
