#include "sim/execute/access.hpp"

#include <algorithm>
#include <cstring>

namespace fp4jit::sim {
namespace {

constexpr u64 kAddressMask = (u64{1} << 48) - 1;

// The bytes of an access that end within the limit. Loads and stores are cut by dwords, and atomics go whole.
u8 bytes_within(u64 offset, u64 limit, const Access& access) {
  if (offset + access.bytes <= limit) return static_cast<u8>(access.bytes);
  return offset >= limit || access.direction == Direction::atomic ? 0 : static_cast<u8>((limit - offset) & ~3U);
}

void address_buffer(const Wave& wave, const Instruction& instruction, Access& access) {
  const Operand& address = instruction.sources[0];
  const int descriptor = instruction.sources[2].index;  // four scalar registers
  const u64 resource = wave.pair(descriptor);
  const u64 limit = wave.scalars[descriptor + 2];
  const u64 stride = instruction.indexed ? resource >> 48 & 0x3fff : 0;
  const u64 scalar_offset = wave.read(instruction.sources[3]);
  const u32 flags = wave.scalars[descriptor + 3];
  if (resource >> 62 != 0 || bit(flags, 23)) fault("the simulator lacks swizzled buffers and ADD_TID");
  if ((flags >> 15 & 15) == 0)
    fault("the buffer resource has no data format, which leaves it unbound; use 0x20000 as its fourth word");
  const int offset_word = instruction.indexed ? 1 : 0;
  for_each_lane(access.lanes, [&](int lane) {
    const u64 index = instruction.indexed ? wave.read(address, lane) : 0;
    const u32 offset =
        (address.count > offset_word ? wave.read(address, lane, offset_word) : 0) + instruction.offsets[0];
    access.address[lane] = (resource & kAddressMask) + scalar_offset + index * stride + offset;
    if (stride != 0) {
      access.in_range[lane] = static_cast<u8>(index < limit ? access.bytes : 0);
      return;
    }
    access.in_range[lane] = bytes_within(offset, limit, access);
    if (access.in_range[lane] != bytes_within(offset + scalar_offset, limit, access)) {
      fault(
          "lane {} is within the buffer's limit only if the scalar offset does not count, on which the manual and "
          "the chip disagree; put the offset in the VGPR",
          lane);
    }
  });
}

void address_global(const Wave& wave, const Instruction& instruction, Access& access) {
  const Operand& address = instruction.sources[0];
  const u64 base = wave.read_pair(instruction.sources[2]) + instruction.offsets[0];
  for_each_lane(access.lanes, [&](int lane) {
    access.address[lane] = base + (address.count == 2 ? wave.read_pair(address, lane) : wave.read(address, lane));
  });
}

// A lane's data, widened to whole registers. What is out of range reads as zero.
using Words = std::array<u32, 16>;
void read_words(const Access& access, int lane, bool sign_extend, Words& words) {
  const u32 bytes = access.in_range[lane];
  const u8* data = bytes == 0 ? nullptr : access.allocation[lane]->data(access.address[lane]);
  if (bytes == 16) {
    std::memcpy(words.data(), data, 16);
  } else if (bytes == 4 && access.bytes == 4) {
    std::memcpy(words.data(), data, 4);
  } else {
    std::fill_n(words.begin(), 4, 0);
    if (bytes != 0) std::memcpy(words.data(), data, bytes);
    const u32 unused = 32 - 8 * access.bytes;
    if (sign_extend) words[0] = static_cast<u32>(static_cast<i32>(words[0] << unused) >> unused);
  }
}

void write_words(const Access& access, int lane, const Words& words) {
  if (access.in_range[lane] == 0) return;
  u8* data = access.allocation[lane]->data(access.address[lane]);
  if (access.in_range[lane] == 16)
    std::memcpy(data, words.data(), 16);
  else
    std::memcpy(data, words.data(), access.in_range[lane]);
}

void perform_part(Wave& wave, const Instruction& instruction, const Access& access) {
  const Opcode& opcode = *instruction.opcode;
  const int count = static_cast<int>(access.bytes + 3) / 4;
  Words words;
  for_each_lane(access.lanes, [&](int lane) {
    if (access.direction == Direction::store) {
      for (int i = 0; i < count; ++i) words[i] = wave.vector(access.stored + i)[lane];
      if (opcode.has(high_half)) words[0] >>= 16;
      return write_words(access, lane, words);
    }
    read_words(access, lane, opcode.has(sign_extends), words);
    if (access.direction == Direction::atomic) {
      const Operand& data = instruction.sources[1];
      const u64 result = opcode.combine(words[0] | (count == 2 ? u64{words[1]} << 32 : 0),
                                        data.count == 2 ? wave.read_pair(data, lane) : wave.read(data, lane));
      write_words(access, lane, {static_cast<u32>(result), static_cast<u32>(result >> 32)});
    }
    if (opcode.form == Form::scalar_load) {
      std::copy_n(words.begin(), count, &wave.scalars[access.loaded]);
    } else if (instruction.destination.present()) {
      for (int i = 0; i < count; ++i) wave.vector(access.loaded + i)[lane] = words[i];
    }
  });
}

void start(Access& access, Space space, Direction direction, u64 lanes, u32 bytes) {
  access.space = space;
  access.direction = direction;
  access.lanes = lanes;
  access.bytes = bytes;
  access.in_range.fill(static_cast<u8>(bytes));
}

}  // namespace

AddressSpaces::AddressSpaces(const Memory& memory, u32 lds_bytes, u32 scratch_bytes_per_lane, int waves)
    : memory_(memory),
      lds_(0, lds_bytes),
      scratch_(0, u64{scratch_bytes_per_lane} * kLanes * waves),
      scratch_bytes_per_lane_(scratch_bytes_per_lane) {}

Allocation* AddressSpaces::find(u64 address, u32 bytes, int lane) {
  for (const auto& allocation : found_) {
    if (allocation->holds(address, bytes)) return allocation.get();
  }
  auto nearest = memory_.nearest(address);
  if (!nearest) fault("lane {} accesses {} bytes at {:#x}, outside every allocation", lane, bytes, address);
  if (!nearest->holds(address, bytes)) {
    fault("lane {} accesses {} bytes at {:#x}, outside every allocation: that is offset {} from one of {} bytes", lane,
          bytes, address, address - nearest->base(), nearest->size());
  }
  return found_.emplace_back(std::move(nearest)).get();
}

void AddressSpaces::bind_global(Access& access) {
  Allocation* last = nullptr;
  for_each_lane(access.lanes, [&](int lane) {
    const u32 bytes = access.in_range[lane];
    if (bytes != 0 && (last == nullptr || !last->holds(access.address[lane], bytes))) {
      last = find(access.address[lane], bytes, lane);
    }
    access.allocation[lane] = last;
  });
}

void AddressSpaces::bind_lds(Access& access) {
  access.allocation.fill(&lds_);
  for_each_lane(access.lanes, [&](int lane) {
    if (!lds_.holds(access.address[lane], access.bytes)) {
      fault("lane {} accesses {} bytes at LDS address {}, outside the workgroup's {} bytes", lane, access.bytes,
            access.address[lane], lds_.size());
    }
    if (access.direction == Direction::atomic && access.address[lane] % access.bytes != 0) {
      fault("lane {} accesses {} bytes at the misaligned LDS address {}", lane, access.bytes, access.address[lane]);
    }
  });
}

void AddressSpaces::resolve_lds(const Wave& wave, const Instruction& instruction, int part, Access& access) {
  const Opcode& opcode = *instruction.opcode;
  start(access, Space::lds, opcode.direction, wave.exec(), opcode.bytes);
  access.loaded = static_cast<u16>(instruction.destination.index + part * opcode.bytes / 4);
  access.stored = instruction.sources[1 + part].index;
  const Lanes& address = wave.vector(instruction.sources[0].index);
  for (int lane = 0; lane < kLanes; ++lane) access.address[lane] = address[lane] + instruction.offsets[part];
  bind_lds(access);
}

void AddressSpaces::resolve_global(const Wave& wave, const Instruction& instruction, Access& access) {
  const Opcode& opcode = *instruction.opcode;
  start(access, Space::global, opcode.direction, opcode.form == Form::scalar_load ? 1 : wave.exec(), opcode.bytes);
  access.loaded = instruction.destination.index;
  access.stored = instruction.sources[1].index;
  const auto& [address, data, base, scalar_offset, unused] = instruction.sources;
  if (opcode.form == Form::scratch) {
    access.space = Space::scratch;
    access.allocation.fill(&scratch_);
    for (int lane = 0; lane < kLanes; ++lane) {
      const u64 offset = wave.read(address, lane) + wave.read(base) + instruction.offsets[0];
      if (bit(access.lanes, lane) && offset + access.bytes > scratch_bytes_per_lane_) {
        fault("lane {} accesses scratch address {}, outside its {} bytes", lane, offset, scratch_bytes_per_lane_);
      }
      access.address[lane] = static_cast<u64>(wave.index * kLanes + lane) * scratch_bytes_per_lane_ + offset;
    }
    return;
  }
  if (opcode.form == Form::scalar_load) {
    const u64 offset = scalar_offset.is_register() ? wave.read(scalar_offset) : wave.read_pair(scalar_offset);
    access.address[0] = wave.read_pair(base) + offset + instruction.offsets[0];
  } else if (opcode.form == Form::buffer) {
    address_buffer(wave, instruction, access);
  } else {
    address_global(wave, instruction, access);
  }
  bind_global(access);
  // Plain global accesses may be unaligned, and the compilers rely on it. The others drop the low address bits.
  if (opcode.form == Form::global && opcode.direction != Direction::atomic) return;
  for_each_lane(access.lanes, [&](int lane) {
    if (access.in_range[lane] != 0 && (access.address[lane] & (std::min(access.bytes, 4U) - 1)) != 0) {
      fault("lane {} accesses {} bytes at the misaligned address {:#x}", lane, access.bytes, access.address[lane]);
    }
  });
}

void AddressSpaces::resolve(const Wave& wave, const Instruction& instruction, Accesses& accesses) {
  accesses.count = instruction.loads_to_lds || instruction.opcode->has(two_addresses) ? 2 : 1;
  if (instruction.form() == Form::lds) {
    for (int part = 0; part < accesses.count; ++part) resolve_lds(wave, instruction, part, accesses.parts[part]);
    return;
  }
  resolve_global(wave, instruction, accesses.parts[0]);
  if (!instruction.loads_to_lds) return;
  Access& store = accesses.parts[1];
  start(store, Space::lds, Direction::store, wave.exec(), std::max(instruction.opcode->bytes, 4U));
  const u32 first = (wave.scalars[kM0] & 0x3fffc) + instruction.offsets[0];
  for (u32 lane = 0; lane < kLanes; ++lane) store.address[lane] = first + lane * (store.bytes == 4 ? 4 : 16);
  bind_lds(store);
}

void perform(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  if (!instruction.loads_to_lds) {
    for (const Access& access : accesses) perform_part(wave, instruction, access);
    return;
  }
  Words words;
  for_each_lane(accesses.parts[0].lanes, [&](int lane) {
    read_words(accesses.parts[0], lane, instruction.opcode->has(sign_extends), words);
    write_words(accesses.parts[1], lane, words);
  });
}

}  // namespace fp4jit::sim
