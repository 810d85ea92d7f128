#include "python/dlpack.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "core/names.hpp"

namespace fp4jit::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype dtype_of(Code code, std::uint8_t bits, std::uint16_t lanes = 1) {
  return {static_cast<std::uint8_t>(code), bits, lanes};
}

constexpr auto kByte = dtype_of(Code::UInt, 8);

// DLPack's table of C functions, which a framework may offer in place of the far slower `__dlpack__`.
// nanobind declares DLPack's other structs, but not this one.
struct Exchange {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const Exchange* older;
  std::array<void*, 3> owning_functions;
  int (*view)(void* object, nb::dlpack::dltensor* result);
  int (*current_stream)(std::int32_t device_type, std::int32_t ordinal, void** result);
};

const Exchange* exchange_of(nb::handle object) {
  static auto* const known = new std::unordered_map<PyObject*, const Exchange*>;
  const nb::handle type = object.type();
  const auto [entry, is_new] = known->try_emplace(type.ptr(), nullptr);
  if (!is_new) return entry->second;
  type.inc_ref();  // its address must not pass to another type
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  while (exchange != nullptr && exchange->major_version != 1) exchange = exchange->older;
  if (exchange == nullptr || exchange->view == nullptr) return nullptr;
  return (*known)[type.ptr()] = exchange;
}

nb::handle frameworks() {
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("fp4jit._frameworks").release().ptr();
  return module;
}

[[noreturn]] void wrong_dtype(const Tensor& tensor, std::string_view expected) {
  const nb::str given(nb::getattr(tensor.source, "dtype", nb::str("unknown")));
  wrong_type(fmt::format("{} has dtype {}; expected {}", tensor.name, given.c_str(), expected));
}

Place place_of(nb::dlpack::device device, const char* name) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {Place::cuda, device.device_id};
    case nb::device::rocm::value: return {Place::hip, device.device_id};
    default: reject("{} is on DLPack device type {}; expected CUDA, ROCm or the CPU", name, device.device_type);
  }
}

nb::dlpack::dltensor view_by_export(Tensor& tensor, Access access) {
  const nb::object exportable = frameworks().attr("exportable")(tensor.source);
  if (nb::ndarray<> writable; access == Access::write && nb::try_cast(exportable, writable, false)) {
    tensor.exported = nb::ndarray<nb::ro>(writable);
  } else if (access == Access::write || !nb::try_cast(exportable, tensor.exported, false)) {
    wrong_type(fmt::format("{} is a {}; expected a {}tensor of numbers that supports DLPack", tensor.name,
                           nb::inst_name(tensor.source).c_str(), access == Access::write ? "writable " : ""));
  }
  const auto& array = tensor.exported;
  return {.data = const_cast<void*>(array.data()),
          .device = {array.device_type(), array.device_id()},
          .ndim = static_cast<std::int32_t>(array.ndim()),
          .dtype = array.dtype(),
          .shape = const_cast<std::int64_t*>(array.shape_ptr()),
          .strides = const_cast<std::int64_t*>(array.stride_ptr())};
}

}  // namespace

bool is_of_class(nb::handle object, const char* name, PyObject*& type) {
  if (type == nullptr) type = nb::getattr(nb::module_::import_("fp4jit._tensors"), name).release().ptr();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type)) != 0;
}

std::string place_text(Place place) {
  return place.kind == Place::host ? "cpu"
                                   : fmt::format("{}:{}", place.kind == Place::cuda ? "cuda" : "hip", place.ordinal);
}

Tensor read_tensor(nb::handle object, const char* name, Access access, Axes axes) {
  Tensor tensor{.name = name, .source = nb::borrow(object)};
  nb::dlpack::dltensor view;
  if (const Exchange* exchange = exchange_of(object); exchange == nullptr) {
    view = view_by_export(tensor, access);
  } else if (exchange->view(object.ptr(), &view) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_ValueError, "%s has no memory to share; expected a strided tensor on a GPU or the CPU",
                   name);
  }
  if ((view.ndim < 1 && axes == Axes::some) || view.ndim > kMaxRank) {
    reject("{} has {} axes; expected 1 to {}", name, view.ndim, kMaxRank);
  }
  tensor.data = static_cast<std::byte*>(view.data) + view.byte_offset;
  tensor.place = place_of(view.device, name);
  tensor.dtype = view.dtype;
  tensor.rank = std::max(view.ndim, 1);
  tensor.shape[0] = 1;
  std::int64_t dense = 1;
  for (int axis = view.ndim - 1; axis >= 0; --axis) {
    tensor.shape[axis] = view.shape[axis];
    tensor.strides[axis] = (view.strides == nullptr ? dense : view.strides[axis]) * tensor.element_bytes();
    dense *= view.shape[axis];
  }
  return tensor;
}

Stream current_stream(const Tensor& tensor) {
  if (tensor.place.kind == Place::host) return nullptr;
  if (const Exchange* exchange = exchange_of(tensor.source);
      exchange != nullptr && exchange->current_stream != nullptr) {
    const int type = tensor.place.kind == Place::cuda ? nb::device::cuda::value : nb::device::rocm::value;
    Stream stream = nullptr;
    if (exchange->current_stream(type, tensor.place.ordinal, &stream) != 0) throw nb::python_error();
    // The table that tvm-ffi adds to PyTorch 2.9 and older may answer null on ROCm, whatever the stream is.
    if (stream != nullptr || tensor.place.kind != Place::hip) return stream;
  }
  static const nb::handle name = interned("current_stream");
  return reinterpret_cast<Stream>(
      nb::cast<std::uintptr_t>(frameworks().attr(name)(tensor.source, tensor.place.ordinal)));
}

nb::list list_of(Sizes sizes) {
  nb::list list;
  for (const std::int64_t size : sizes) list.append(size);
  return list;
}

Tensor empty_like(const Tensor& like, Sizes shape, std::string_view dtype, const char* name) {
  static const nb::handle empty = interned("empty");
  return read_tensor(frameworks().attr(empty)(like.source, list_of(shape), nb::str(dtype.data(), dtype.size())), name,
                     Access::write);
}

Tensor scalar_product(const Tensor& left, const Tensor& right) {
  return read_tensor(left.source.attr("reshape")(1) * right.source.attr("reshape")(1), left.name);
}

nb::object graph_scratch(const Tensor& like, std::size_t bytes) {
  return frameworks().attr("graph_scratch")(like.source, bytes);
}

bool is_fp32(const Tensor& tensor) { return tensor.dtype == dtype_of(Code::Float, 32); }

DType value_dtype(const Tensor& tensor) {
  if (tensor.dtype == dtype_of(Code::Bfloat, 16) || tensor.dtype == dtype_of(Code::UInt, 16)) return DType::bf16;
  if (tensor.dtype == dtype_of(Code::Float, 16)) return DType::fp16;
  if (is_fp32(tensor)) return DType::fp32;
  wrong_dtype(
      tensor,
      "bfloat16 (or its bits as uint16), float16 or float32; packed FP4 goes in an Fp4Tensor, and FP8 in an Fp8Tensor");
}

bool is_int64_or_else_int32(const Tensor& tensor) {
  if (tensor.dtype == dtype_of(Code::Int, 64)) return true;
  if (tensor.dtype != dtype_of(Code::Int, 32)) wrong_dtype(tensor, "int32 or int64");
  return false;
}

void require_int32(const Tensor& tensor) {
  if (tensor.dtype != dtype_of(Code::Int, 32)) wrong_dtype(tensor, "int32");
}

void require_fp32(const Tensor& tensor) {
  if (!is_fp32(tensor)) wrong_dtype(tensor, "float32");
}

void require_fp8(const Tensor& tensor) {
  if (tensor.dtype != kByte && tensor.dtype != dtype_of(Code::Float8_E4M3FN, 8)) {
    wrong_dtype(tensor, "uint8 or float8_e4m3fn");
  }
}

void require_codes(const Tensor& tensor) {
  if (tensor.dtype != kByte && tensor.dtype != dtype_of(Code::Float4_E2M1FN, 4, 2)) {
    wrong_dtype(tensor, "uint8 or float4_e2m1fn_x2");
  }
}

void require_scales(const Tensor& tensor, Format format) {
  const bool is_mx = format == Format::mxfp4;
  if (tensor.dtype != kByte && tensor.dtype != dtype_of(is_mx ? Code::Float8_E8M0FNU : Code::Float8_E4M3FN, 8)) {
    wrong_dtype(tensor, fmt::format("uint8 or {} for {}", is_mx ? "float8_e8m0fnu" : "float8_e4m3fn", name_of(format)));
  }
}

void require_same_place(const Tensor& tensor, const Tensor& first) {
  if (tensor && tensor.place != first.place) {
    reject("{} is on {}; expected {}, the device of {}", tensor.name, place_text(tensor.place), place_text(first.place),
           first.name);
  }
}

}  // namespace fp4jit::python
