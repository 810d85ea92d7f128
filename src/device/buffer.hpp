#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/device.hpp"

namespace fp4jit {

// Owns device memory. The device must outlive it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device& device, std::size_t bytes)
      : memory_(bytes == 0 ? nullptr : device.allocate(bytes), Release{&device}), bytes_(bytes) {}
  Buffer(Device& device, std::span<const std::uint8_t> contents) : Buffer(device, contents.size()) {
    if (bytes_ != 0) device.upload(data(), contents.data(), bytes_);
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const { return memory_ ? bytes_ : 0; }

  [[nodiscard]] std::vector<std::uint8_t> download() const {
    std::vector<std::uint8_t> contents(size());
    if (memory_) memory_.get_deleter().device->download(contents.data(), data(), bytes_);
    return contents;
  }

 private:
  struct Release {
    Device* device;
    void operator()(void* pointer) const noexcept { device->release(pointer); }
  };
  std::unique_ptr<void, Release> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace fp4jit
