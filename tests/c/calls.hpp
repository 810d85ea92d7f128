// What the tests of the C interface share.
#pragma once

#include <memory>
#include <string>

#include "c/boundary.hpp"
#include "core/numbers.hpp"
#include "fp4jit/fp4jit.h"
#include "support/devices.hpp"
#include "support/test.hpp"

namespace fp4jit::test {

using c::c_name;

inline void succeeds(fp4jit_status status) {
  INFO(fp4jit_last_error());
  REQUIRE(status == FP4JIT_OK);
}

inline std::string refusal(fp4jit_status status, fp4jit_status wanted = FP4JIT_ERROR_INVALID_ARGUMENT) {
  CHECK(status == wanted);
  return fp4jit_last_error();
}

using OwnedHandle = std::unique_ptr<fp4jit_handle, decltype(&fp4jit_handle_destroy)>;

inline OwnedHandle open(fp4jit_options options = FP4JIT_OPTIONS_INIT) {
  const std::string id = device_id();
  options.device = id.c_str();
  options.shipped_databases = 0;
  fp4jit_handle* handle = nullptr;
  succeeds(fp4jit_handle_create(&options, &handle));
  return {handle, fp4jit_handle_destroy};
}

class DeviceBytes {
 public:
  DeviceBytes(const OwnedHandle& handle, const Bytes& contents) : size_(contents.size()) {
    succeeds(fp4jit_memory_create(handle.get(), size_, &memory_));
    succeeds(fp4jit_memory_upload(memory_, contents.data(), size_));
  }
  DeviceBytes(const DeviceBytes&) = delete;
  ~DeviceBytes() { fp4jit_memory_destroy(memory_); }

  [[nodiscard]] void* data() const { return fp4jit_memory_data(memory_); }
  [[nodiscard]] Bytes download() const {
    Bytes contents(size_);
    succeeds(fp4jit_memory_download(memory_, contents.data(), size_));
    return contents;
  }

 private:
  fp4jit_memory* memory_ = nullptr;
  std::size_t size_;
};

inline fp4jit_problem in_c(const Problem& problem) {
  return {.struct_size = sizeof(fp4jit_problem),
          .op = c_name(problem.op),
          .m = problem.m,
          .n = problem.n,
          .k = problem.k,
          .l = problem.l,
          .a_dtype = c_name(problem.a_dtype),
          .out_dtype = c_name(problem.out_dtype),
          .b_layout = c_name(problem.b_layout),
          .b_scale_layout = c_name(problem.b_scale_layout),
          .a_scale_layout = c_name(problem.a_scale_layout),
          .rule = c_name(problem.rule),
          .activation = c_name(problem.activation),
          .gate_layout = c_name(problem.gate_layout),
          .grouping = c_name(problem.grouping),
          .experts = problem.experts,
          .topk = problem.topk,
          .accumulate = c_name(problem.accumulate)};
}

}  // namespace fp4jit::test
