#pragma once

#include "device/device.hpp"

namespace fp4jit {

// Owns a stream. The device must outlive it.
class OwnedStream {
 public:
  explicit OwnedStream(Device& device) : device_(device), stream_(device.create_stream()) {}
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream() { device_.destroy_stream(stream_); }

  [[nodiscard]] Stream get() const { return stream_; }

 private:
  Device& device_;
  Stream stream_;
};

}  // namespace fp4jit
