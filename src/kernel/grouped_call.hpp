// One call of a grouped product, as its kernels take it.
#pragma once

#include "codegen/program.hpp"
#include "core/experts.hpp"

namespace fp4jit {

// The listing step's first workgroups write the lists. Each counts all the slots, so more would only repeat that.
inline constexpr std::int64_t kMostListingGroups = 64;

// What a layer's products take beside their Arguments. The first one's C and the second one's A are
// intermediate_rows(), with a row for each slot. So has the second one's C, in 16 bits.
struct Routing {
  bool int64_ids = false;  // the ids of the slots' experts take the place of Arguments::groups
  const void* weights = nullptr;
  DType weights_dtype = DType::fp32;
  bool weight_on_input = false;
  const std::int32_t* expert_map = nullptr;
  std::int64_t global_experts = 0;
  const float* mid_global = nullptr;
  void* y = nullptr;
  std::int64_t y_row_stride = 0;
};

// Where the lists of a call lie.
struct Lists {
  ListedTile* tiles = nullptr;
  ListedTile* next_tiles = nullptr;  // of a layer's second product
  int* inputs_of_rows = nullptr;
  int* rows_of_slots = nullptr;
};

struct GroupedCall {
  Arguments arguments;
  Routing routing;
  Lists lists;
  void* taken_a = nullptr;  // room for A, should it need converting
  int next_tile_rows = 0;   // if not 0, the next product's tiles are listed too
  bool is_listed = false;   // an earlier product has listed this one's tiles
};

// Hands out the parts of a workspace in turn. With a null start it only measures.
class Carver {
 public:
  explicit Carver(void* start) : start_(static_cast<std::byte*>(start)) {}

  template <typename Element = std::byte>
  Element* take(std::int64_t count) {
    const std::int64_t offset = round_up(used_, kWorkspaceAlignment);
    used_ = offset + count * static_cast<std::int64_t>(sizeof(Element));
    return start_ == nullptr ? nullptr : reinterpret_cast<Element*>(start_ + offset);
  }

  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  std::byte* start_;
  std::int64_t used_ = kCounterBytes;  // other programs that share the workspace keep their counters there
};

// With room for tiles of any height.
Lists carve_lists(const Problem& problem, std::int64_t m, Carver& carver);

// What A takes after its conversion, under any variant: 0 if it has none. Weights on the input give each slot a row.
std::int64_t taken_bytes(const Problem& problem, std::int64_t m, const Target& target, bool weight_on_input);

// For a product that runs alone. Returns the bytes that it takes, and with a workspace gives the call its memory.
std::size_t carve_alone(const Problem& problem, std::int64_t m, const Target& target, void* workspace,
                        GroupedCall& call);

}  // namespace fp4jit
