// What a product writes must be apart from everything else that it touches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/experts.hpp"

namespace fp4jit {

// The names of two fields of Arguments or MoeArguments.
struct Overlap {
  const char* written;
  const char* other;
};

// For strides that are in range. Of the caller's workspace, the first `workspace_bytes` count. Allocates nothing.
std::optional<Overlap> find_overlap(const Problem& problem, std::int64_t m, const Arguments& arguments,
                                    std::size_t workspace_bytes);
std::optional<Overlap> find_overlap(const Layer& layer, const MoeArguments& arguments, std::size_t workspace_bytes);

}  // namespace fp4jit
