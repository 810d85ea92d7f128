#include "sim/timing/trace.hpp"

#include <algorithm>

namespace fp4jit::sim {
namespace {

// The distinct cache lines of an access, each with a lane that touches it.
class Lines {
 public:
  explicit Lines(const Access& access) {
    for_each_lane(access.lanes, [&](int lane) {
      const u64 line = access.address[lane] / chip::kLineBytes;
      if (access.in_range[lane] != 0 && (count_ == 0 || lines_[count_ - 1].first != line))
        lines_[count_++] = {line, lane};
    });
    std::sort(lines_.begin(), lines_.begin() + count_);
    const auto same = [](const auto& a, const auto& b) { return a.first == b.first; };
    count_ = std::unique(lines_.begin(), lines_.begin() + count_, same) - lines_.begin();
  }
  [[nodiscard]] std::span<const std::pair<u64, int>> all() const { return {lines_.data(), count_}; }

 private:
  std::array<std::pair<u64, int>, kLanes> lines_;
  std::size_t count_ = 0;
};

// The sets of lanes that the LDS serves in one cycle each, if their banks differ.
std::span<const u64> lane_groups(u32 bytes) {
  constexpr u64 kFirst = 0x0ff0f00f;
  constexpr u64 kSecond = 0xf00f0ff0;
  static constexpr std::array<u64, 7> kGroups{kAllLanes, 0xffffffff,   ~u64{0xffffffff}, kFirst,
                                              kSecond,   kFirst << 32, kSecond << 32};
  const std::size_t count = bytes <= 4 ? 1 : bytes == 8 ? 2 : 4;
  return std::span(kGroups).subspan(count - 1, count);
}

// The most distinct addresses in one bank. Lanes that read the same one share it, but atomics take turns.
u32 bank_depth(const Access& access, u64 lanes) {
  const u32 width = std::bit_ceil(std::max(access.bytes, 4U));
  const u32 banks = chip::kLdsBanks * 4 / width;
  std::array<std::array<u32, kLanes>, chip::kLdsBanks> held;
  std::array<u8, chip::kLdsBanks> depth{};
  for_each_lane(lanes, [&](int lane) {
    const auto unit = static_cast<u32>(access.address[lane] >> std::countr_zero(width));
    const u32 bank = unit & (banks - 1);
    const auto* end = held[bank].cbegin() + depth[bank];
    const bool shares = access.direction != Direction::atomic && std::find(held[bank].cbegin(), end, unit) != end;
    if (!shares) held[bank][depth[bank]++] = unit;
  });
  return *std::ranges::max_element(depth);
}

u16 valu_cycles(const Opcode& opcode) {
  return chip::kIssueCycles * (opcode.has(quarter_rate) ? 4 : opcode.has(transcendental) ? 2 : 1);
}

// A kernel with preloaded arguments starts with 256 bytes that load them, which firmware that preloads skips.
bool is_preload(const KernelInfo& kernel, const Instruction& instruction) {
  constexpr u32 kStubBytes = 256;
  const u32 first = instruction.destination.index;
  return instruction.address - kernel.entry < kStubBytes && first >= kernel.argument_sgpr + 2 &&
         first < kernel.user_sgprs;
}

// How many workgroups that each read `lines` of the allocation would read as much of it as the grid does.
double readers_of(const Allocation* allocation, double lines, const Profile& profile) {
  double readers = 0;
  for (const Kind& kind : profile.kinds) {
    const auto own = kind.trace.distinct_lines.find(allocation);
    if (own != kind.trace.distinct_lines.end()) readers += static_cast<double>(kind.workgroups) * (own->second / lines);
  }
  return readers;
}

}  // namespace

u32 workgroups_per_cu(const Dispatch& dispatch) {
  const u32 waves = std::min(chip::kVgprsPerSimd / dispatch.kernel->vgprs, chip::kWavesPerSimd) * chip::kSimds;
  const u32 granules = (dispatch.lds_bytes() + chip::kLdsGranule - 1) / chip::kLdsGranule;
  return std::min(waves / dispatch.waves(), chip::kLdsBytes / chip::kLdsGranule / std::max(granules, 1U));
}

void Tracer::begin_workgroup(u64 /*id*/, AddressSpaces& /*spaces*/) {
  current_ = {.waves = std::vector<std::vector<Event>>(waves_)};
  delay_ = {};
  lines_so_far_ = {};
  last_use_.clear();
  scalar_readers_.clear();
  seen_code_.clear();
}

void Tracer::end_workgroup() {
  if (current_.instructions > longest_.instructions) std::swap(current_, longest_);
}

Event Tracer::lds_event(const Accesses& accesses) {
  u32 cycles = 0;
  for (const Access& access : accesses) {
    for (const u64 group : lane_groups(access.bytes)) {
      const u32 depth = std::max(bank_depth(access, group & access.lanes), 1U);
      cycles += depth;
      current_.lds_conflict_cycles += depth - 1;
    }
  }
  current_.lds_cycles += cycles;
  return {Step::lds, 0, static_cast<u16>(std::max(cycles, 2U))};
}

Event Tracer::scalar_event(int wave, const Instruction& instruction, const Access& access) {
  if (is_preload(kernel_, instruction)) return {Step::preload};
  u32& readers = scalar_readers_[access.address[0] / chip::kLineBytes];
  const bool missed = !bit(std::exchange(readers, readers | 1U << wave), wave);
  return {Step::scalar_load, static_cast<u8>(missed)};
}

Event Tracer::memory_event(int wave, const Access& access, bool returns_value) {
  const Lines lines(access);
  const u32 bytes = std::popcount(access.lanes) * access.bytes;
  const auto count = static_cast<u32>(lines.all().size());
  const auto cycles = static_cast<u16>(std::max({bytes / chip::kL1BytesPerCycle, count, chip::kIssueCycles}));
  if (access.space == Space::scratch)
    return {access.direction == Direction::load ? Step::load : Step::store, 0, static_cast<u16>(4 * access.bytes)};
  if (access.direction != Direction::load) {
    u32 written = 0;
    for_each_lane(access.lanes, [&](int lane) { written += access.in_range[lane]; });
    current_.written_bytes += written;
    const Step step = access.direction == Direction::store ? Step::store : returns_value ? Step::atomic : Step::update;
    return {step, static_cast<u8>((written + chip::kLineBytes - 1) / chip::kLineBytes), cycles};
  }
  // Waves advance together on the chip, so a line is still in the L1 if some wave used it at about the same point.
  u8 missed = 0;
  for (const auto& [line, lane] : lines.all()) {
    const auto [use, first] = last_use_.try_emplace(line);
    if (first) ++current_.distinct_lines[access.allocation[lane]];
    if (first || std::abs(use->second - lines_so_far_[wave]) * waves_ > chip::kL1Lines) ++missed;
    use->second = lines_so_far_[wave];
  }
  lines_so_far_[wave] += count;
  current_.requested_lines += count;
  current_.missed_lines += missed;
  return {Step::load, missed, cycles};
}

void Tracer::observe(Wave& wave, const Instruction& instruction, const Accesses& accesses) {
  ++current_.instructions;
  if (seen_code_.size() <= instruction.address) seen_code_.resize(2 * instruction.address);
  if (!seen_code_[instruction.address]) current_.code_bytes += instruction.size;
  seen_code_[instruction.address] = true;

  const Opcode& opcode = *instruction.opcode;
  Event event{Step::valu, 0, valu_cycles(opcode)};
  if (instruction.is_vector_memory()) {
    event = memory_event(wave.index, accesses.parts[0], instruction.destination.present());
  } else if (instruction.is_lds()) {
    event = lds_event(accesses);
  } else if (opcode.form == Form::matrix) {
    event = {Step::matrix, 0, static_cast<u16>(opcode.immediate)};
    current_.matrix_cycles += opcode.immediate;
  } else if (opcode.form == Form::wait) {
    event = {Step::wait, instruction.vmcnt, instruction.lgkmcnt};
  } else if (opcode.form == Form::scalar_load) {
    event = scalar_event(wave.index, instruction, accesses.parts[0]);
  } else if (opcode.form == Form::barrier || opcode.form == Form::end) {
    event = {opcode.form == Form::end ? Step::end : Step::barrier};
  } else if (opcode.has(writes_back | invalidates) && instruction.sc1) {
    event = {opcode.has(writes_back) ? Step::write_back : Step::invalidate};
  } else if (!instruction.is_valu() && delay_[wave.index] < 0xff00) {
    delay_[wave.index] += chip::kIssueCycles * (1 + (opcode.has(idles) ? wave.read(instruction.sources[0]) & 15 : 0));
    return;
  }
  event.delay = static_cast<u16>(std::exchange(delay_[wave.index], 0));
  current_.waves[wave.index].push_back(event);
}

void SharingProbe::begin_workgroup(u64 id, AddressSpaces& /*spaces*/) { workgroup_ = id; }

void SharingProbe::observe(Wave& /*wave*/, const Instruction& instruction, const Accesses& accesses) {
  if (!instruction.is_vector_memory() || accesses.parts[0].space != Space::global) return;
  const u32 xcd = 1U << workgroup_ % chip::kXcds;
  const Lines lines(accesses.parts[0]);
  for (const auto& [line, lane] : lines.all()) {
    Users& users = lines_[line];
    if (std::exchange(users.last_workgroup, workgroup_) == workgroup_) continue;
    Uses& uses = uses_[accesses.parts[0].allocation[lane]];
    uses.by_workgroups += 1;
    uses.by_xcds += (users.xcds & xcd) == 0 ? 1 : 0;
    uses.by_chip += users.xcds == 0 ? 1 : 0;
    users.xcds |= xcd;
  }
}

double SharingProbe::private_to_xcd(const Allocation* allocation) const {
  const auto uses = uses_.find(allocation);
  return uses == uses_.end() ? 1 : uses->second.by_xcds / uses->second.by_workgroups;
}

double SharingProbe::private_to_chip(const Allocation* allocation) const {
  const auto uses = uses_.find(allocation);
  return uses == uses_.end() ? 1 : uses->second.by_chip / uses->second.by_workgroups;
}

void divide_traffic(Profile& profile, const SharingProbe& sharing) {
  for (Kind& kind : profile.kinds) {
    for (const auto& [allocation, lines] : kind.trace.distinct_lines) {
      kind.fabric_lines += lines * sharing.private_to_xcd(allocation);
      // Later workgroups find what fits in the Infinity Cache still there.
      const auto size = static_cast<double>(allocation->size());
      const double once = size / chip::kLineBytes / readers_of(allocation, lines, profile);
      const double fetched = lines * sharing.private_to_chip(allocation);
      kind.hbm_lines += size <= chip::kInfinityCacheBytes ? std::min(fetched, once) : fetched;
    }
  }
  for (Kind& kind : profile.kinds) kind.trace.distinct_lines.clear();
}

}  // namespace fp4jit::sim
