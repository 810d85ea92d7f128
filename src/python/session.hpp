// The process's options, and its handle for each device. The GIL guards them.
#pragma once

#include <filesystem>

#include "fp4jit/fp4jit.hpp"
#include "python/dlpack.hpp"

namespace fp4jit::python {

// Host tensors get the simulator, if that was asked for. The handle lives as long as the process.
const Handle& handle_for(const Tensor& tensor);

// Whether it was.
bool simulates();

// Makes every device read its databases again, and `first` before them unless it is empty.
void reread_databases(const std::filesystem::path& first);

void bind_session(nb::module_& module);
void bind_products(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_conversions(nb::module_& module);
void bind_checkpoints(nb::module_& module);

}  // namespace fp4jit::python
