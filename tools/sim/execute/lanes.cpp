// Fetches an ALU instruction's operands, applies its modifiers and writes its results.
#include "sim/execute/table.hpp"

namespace fp4jit::sim {
namespace {

bool is_wide(Type type) { return type == Type::b64 || type == Type::f64; }
u32 sign_mask(Type type) { return type == Type::f16 || type == Type::b16 ? 0x8000 : 0x80000000; }
u32 field_mask(Field field) { return ~0U >> (32 - field.width); }

void expand(u64 mask, Lanes& flags) {
  for (int half = 0; half < 2; ++half) {
    const auto bits = static_cast<u32>(mask >> 32 * half);
    for (u32 lane = 0; lane < 32; ++lane) flags[32 * half + lane] = bits >> lane & 1;
  }
}

u64 compress(const Lanes& flags) {
  std::array<u32, 2> halves{};
  for (int half = 0; half < 2; ++half) {
    for (u32 lane = 0; lane < 32; ++lane) halves[half] |= flags[32 * half + lane] << lane;
  }
  return std::bit_cast<u64>(halves);
}

// One ALU instruction's working space.
class Operation {
 public:
  Operation(Wave& wave, const Instruction& instruction)
      : wave_(wave), instruction_(instruction), opcode_(*instruction.opcode), active_(wave.exec()) {}

  void run_lanes() {
    for (int i = 0; i < 5 && opcode_.parameters[i].type != Type::none; ++i) {
      if (opcode_.form == Form::mixed) {
        fetch_mixed(i);
      } else {
        fetch(i, instruction_.sources[i], 0);
      }
    }
    if (!instruction_.dpp.empty()) permute_first_source();
    compute(0);
    if (opcode_.carries) wave_.set_pair(instruction_.carry.index, compress(results_[2]) & active_);
    if (opcode_.result == Type::mask) {
      const u64 mask = compress(results_[0]) & active_;
      wave_.set_pair(instruction_.destination.index, mask);
      if (opcode_.has(writes_exec)) wave_.set_pair(kExec, mask);
      return;
    }
    place_in_field();
    write(is_wide(opcode_.result) ? 2 : 1);
  }

  void run_packed() {
    const bool words = opcode_.result == Type::f32;
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < 3 && opcode_.parameters[i].type != Type::none; ++i) {
        Operand source = instruction_.sources[i];
        const bool high = bit(half == 0 ? instruction_.op_sel : instruction_.op_sel_hi, i);
        source.negate = bit(half == 0 ? instruction_.neg_lo : instruction_.neg_hi, i);
        if (!words && high) source.field = {16, 16};
        fetch(i, source, words && high ? 1 : 0);
      }
      compute(half);
    }
    if (!words) {
      for (int lane = 0; lane < kLanes; ++lane) results_[0][lane] |= results_[1][lane] << 16;
    }
    write(words ? 2 : 1);
  }

 private:
  const u32* fetch_word(const Operand& source, int word, u32 sign, Lanes& copy) {
    const bool modified = source.field.width != 32 || (sign != 0 && (source.negate || source.absolute));
    if (source.is_vector() && !modified) return wave_.vector(source.index + word).data();
    if (source.is_vector()) {
      copy = wave_.vector(source.index + word);
    } else {
      copy.fill(wave_.read(source, 0, word));
    }
    if (modified) {
      const int above = 32 - source.field.shift - source.field.width;
      const int below = 32 - source.field.width;
      const u32 kept = (source.sign_extend ? ~0U : field_mask(source.field)) & ~(source.absolute ? sign : 0);
      const u32 flipped = source.negate ? sign : 0;
      for (u32& value : copy) value = (static_cast<u32>(static_cast<i32>(value << above) >> below) & kept) ^ flipped;
    }
    return copy.data();
  }

  void fetch(int i, const Operand& source, int word) {
    const Type type = opcode_.parameters[i].type;
    auto& [low, high] = copies_[i];
    if (type == Type::mask) {
      expand(wave_.read_pair(source), low);
      frame_.sources[i][0] = low.data();
    } else if (is_wide(type)) {
      frame_.sources[i] = {fetch_word(source, 0, 0, low), fetch_word(source, 1, sign_mask(type), high)};
    } else {
      frame_.sources[i][0] = fetch_word(source, word, sign_mask(type), low);
    }
  }

  void fetch_mixed(int i) {
    Operand source = instruction_.sources[i];
    // The decoder has given an inline constant fp32 bits, whichever precision reads it.
    if (!bit(instruction_.op_sel_hi, i) || !source.is_register()) return fetch(i, source, 0);
    source.field = {static_cast<u8>(bit(instruction_.op_sel, i) ? 16 : 0), 16};
    fetch_word(source, 0, sign_mask(Type::f16), copies_[i][0]);
    for (u32& value : copies_[i][0]) value = to_bits(from_f16(value));
    frame_.sources[i][0] = copies_[i][0].data();
  }

  void permute_first_source() {
    const u64 readable = active_;
    for (int word = 0; word < (is_wide(opcode_.parameters[0].type) ? 2 : 1); ++word) {
      Lanes moved;
      for (int lane = 0; lane < kLanes; ++lane) {
        i8 from = instruction_.dpp[lane];
        if (from >= 0 && !bit(readable, from)) from = instruction_.dpp_missing;
        moved[lane] = from >= 0 ? frame_.sources[0][word][from] : 0;
        if (from == Instruction::kDppKeep) active_ &= ~(u64{1} << lane);
      }
      copies_[0][word] = moved;
      frame_.sources[0][word] = copies_[0][word].data();
    }
  }

  void compute(int into) {
    frame_.results = {results_[into].data(), results_[1].data(), results_[2].data()};
    if (instruction_.clamp) return compute_clamped(results_[into]);
    opcode_.compute(frame_);
  }

  // Floats are held to [0, 1]. An unsigned sum or difference saturates, which shows as its passing the first source.
  void compute_clamped(Lanes& result) {
    opcode_.compute(frame_);
    const u32 largest = opcode_.result == Type::b16 ? 0xffff : ~0U;
    const auto unit = [](float value) { return value > 0 ? std::min(value, 1.0F) : 0.0F; };
    for (int lane = 0; lane < kLanes; ++lane) {
      u32& value = result[lane];
      if (opcode_.result == Type::f32)
        value = to_bits(unit(to_float(value)));
      else if (opcode_.result == Type::f16)
        value = to_f16(unit(from_f16(value)));
      else if (opcode_.has(unsigned_sum))
        value = value < (frame_.sources[0][0][lane] & largest) ? largest : value;
      else if (opcode_.has(unsigned_difference))
        value = value > (frame_.sources[0][0][lane] & largest) ? 0 : value;
      else if (opcode_.has(reversed_difference))
        value = value > (frame_.sources[1][0][lane] & largest) ? 0 : value;
      else
        fault("the simulator lacks clamp for this instruction");
    }
  }

  void place_in_field() {
    const Field field = instruction_.destination.field;
    if (field.width == 32) return;
    const u32 mask = field_mask(field) << field.shift;
    const u32 kept = instruction_.keeps_rest ? ~mask : 0;
    const Lanes& old = wave_.vector(instruction_.destination.index);
    for (int lane = 0; lane < kLanes; ++lane) {
      results_[0][lane] = (results_[0][lane] << field.shift & mask) | (old[lane] & kept);
    }
  }

  void write(int words) {
    for (int word = 0; word < words; ++word) {
      blend(wave_.vector(instruction_.destination.index + word), results_[word], active_);
    }
  }

  std::array<std::array<Lanes, 2>, 5> copies_;
  std::array<Lanes, 3> results_;
  Frame frame_;
  Wave& wave_;
  const Instruction& instruction_;
  const Opcode& opcode_;
  u64 active_;
};

}  // namespace

void blend(Lanes& destination, const Lanes& values, u64 lanes) {
  if (lanes == kAllLanes) {
    destination = values;
    return;
  }
  Lanes chosen;
  expand(lanes, chosen);
  for (int lane = 0; lane < kLanes; ++lane) destination[lane] ^= (destination[lane] ^ values[lane]) & -chosen[lane];
}

void execute_lanes(Wave& wave, const Instruction& instruction) { Operation(wave, instruction).run_lanes(); }
void execute_packed(Wave& wave, const Instruction& instruction) { Operation(wave, instruction).run_packed(); }

void execute_scalar(Wave& wave, const Instruction& instruction) {
  const Opcode& opcode = *instruction.opcode;
  std::array<u32, 3> result{};
  Frame frame;
  frame.results = {result.data(), &result[1], &result[2]};
  for (int i = 0; i < 3; ++i) {
    const Operand& source = instruction.sources[i];
    const u32* words = source.is_register() ? &wave.scalars[source.index] : source.words.data();
    frame.sources[i] = {words, words + 1};
  }
  opcode.compute(frame);
  const u64 value = result[0] | u64{result[1]} << 32;
  if (opcode.has(saves_exec)) {
    wave.set_pair(instruction.destination.index, wave.exec());
    wave.set_pair(kExec, value);
  } else if (is_wide(opcode.result)) {
    wave.set_pair(instruction.destination.index, value);
  } else {
    wave.scalars[instruction.destination.index] = result[0];
  }
  if (instruction.carry.present()) wave.scalars[kScc] = opcode.carries ? result[2] : static_cast<u32>(value != 0);
}

}  // namespace fp4jit::sim
