// The reference product, computed and compared on a device.
#pragma once

#include <memory>
#include <vector>

#include "core/reference.hpp"
#include "device/buffer.hpp"
#include "jit/compiler.hpp"
#include "kernel/fp4_buffers.hpp"

namespace fp4jit {

class DeviceReference {
 public:
  // `arguments` holds `operands` densely on the device. There is no bias.
  DeviceReference(Device& device, Compiler& compiler, const Operands& operands, const Arguments& arguments,
                  Stream stream);

  // Waits for the stream. False means that C needs a closer look.
  bool plainly_accepts(const void* c, Stream stream);

  [[nodiscard]] std::vector<Expected> download() const;

 private:
  void launch(const char* kernel, Stream stream);

  Device* device_;
  Problem problem_;
  std::unique_ptr<Module> module_;
  Buffer sums_;
  Buffer doubts_;
  ReferenceArguments arguments_{};
};

}  // namespace fp4jit
