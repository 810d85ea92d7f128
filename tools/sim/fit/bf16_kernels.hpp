// aiter's hand-written bf16 kernels, which the timing model is fitted to beside its MXFP4 ones.
#pragma once

#include <filesystem>
#include <functional>

#include "lib/aiter_kernels.hpp"
#include "lib/shapes/timings.hpp"

namespace fp4jit::sim {

// The row's kernel, if it can be called as the row says. `folder` is aiter's.
cli::AiterKernel bf16_kernel_for(const Timing& row, const std::filesystem::path& folder);

// Gives the address of so many bytes.
using Allocate = std::function<std::uint64_t(std::int64_t bytes)>;
std::vector<std::byte> bf16_arguments(const Timing& row, const Allocate& allocate);

// The slices of K wait on a semaphore until the first has cleared the output, and workgroups here run one at a time.
// This edits a disassembly so that the semaphore is read once and never written.
std::string without_semaphore(const std::string& listing);

}  // namespace fp4jit::sim
