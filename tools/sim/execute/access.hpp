// Memory instructions, in two steps: finding what they touch, which the checks and the timing also read, and moving
// the data.
#pragma once

#include <vector>

#include "sim/execute/memory.hpp"
#include "sim/execute/wave.hpp"

namespace fp4jit::sim {

enum class Space : u8 { global, lds, scratch };

// One address per lane.
struct Access {
  Space space = Space::global;
  Direction direction = Direction::load;
  u64 lanes = 0;
  u32 bytes = 0;
  u16 loaded = 0;  // the first register that it writes
  u16 stored = 0;  // the first register whose data it takes
  std::array<u64, kLanes> address;
  std::array<u8, kLanes> in_range;  // a buffer's limit may cut an access short, or drop it
  std::array<Allocation*, kLanes> allocation;
};

// A load to LDS is a load and then a store. ds_read2 and ds_write2 have two parts as well.
struct Accesses {
  std::array<Access, 2> parts;
  int count = 0;

  [[nodiscard]] const Access* begin() const { return parts.data(); }
  [[nodiscard]] const Access* end() const { return parts.data() + count; }
};

// The memory that one workgroup sees.
class AddressSpaces {
 public:
  AddressSpaces(const Memory& memory, u32 lds_bytes, u32 scratch_bytes_per_lane, int waves);

  // Faults if a lane strays.
  void resolve(const Wave& wave, const Instruction& instruction, Accesses& accesses);

  Allocation& lds() { return lds_; }
  Allocation& scratch() { return scratch_; }

 private:
  void resolve_global(const Wave& wave, const Instruction& instruction, Access& access);
  void resolve_lds(const Wave& wave, const Instruction& instruction, int part, Access& access);
  void bind_global(Access& access);
  void bind_lds(Access& access);
  Allocation* find(u64 address, u32 bytes, int lane);

  const Memory& memory_;
  std::vector<std::shared_ptr<Allocation>> found_;
  Allocation lds_;
  Allocation scratch_;
  u32 scratch_bytes_per_lane_;
};

void perform(Wave& wave, const Instruction& instruction, const Accesses& accesses);

}  // namespace fp4jit::sim
