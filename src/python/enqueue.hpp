// What surrounds the library's call of a product or a layer: the GIL, scratch under capture, and the simulator.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "dispatch/dispatcher.hpp"
#include "python/matrices.hpp"

namespace fp4jit::python {

// Scratch under capture, as a temporary tensor. It is made and destroyed with the GIL, and asked without.
class FrameworkAllocator final : public GraphAllocator {
 public:
  explicit FrameworkAllocator(const Tensor& like) : like_(like) {}

  void* allocate(std::size_t bytes) override {
    const nb::gil_scoped_acquire locked;
    scratch_ = graph_scratch(like_, bytes);
    return scratch_.is_none() ? nullptr : read_tensor(scratch_, "scratch", Access::write).data;
  }

 private:
  const Tensor& like_;
  nb::object scratch_;
};

// Calls launch(allocator) without the GIL, since a first call may compile for seconds. The simulator has memory of its
// own, so host tensors are copied there with their gaps, and `launch` must take each one's `data` afresh.
template <typename Launch>
void enqueue(const Handle& handle, const Tensor& first, std::initializer_list<Tensor*> inputs, Tensor& out,
             const Launch& launch) {
  FrameworkAllocator allocator(first);
  const nb::gil_scoped_release unlocked;
  if (first.place.kind != Place::host) return launch(&allocator);

  std::vector<Memory> copies;
  const auto move_to_simulator = [&](Tensor& tensor) {
    const Memory& copy = copies.emplace_back(handle, extent_bytes(tensor));
    copy.upload(tensor.data, copy.size());
    return std::exchange(tensor.data, static_cast<std::byte*>(copy.data()));
  };
  for (Tensor* input : inputs) {
    if (*input) move_to_simulator(*input);
  }
  std::byte* const result = move_to_simulator(out);
  launch(&allocator);
  handle.synchronize();
  copies.back().download(result, copies.back().size());
}

}  // namespace fp4jit::python
