#include "sim/execute/workgroup.hpp"

#include <algorithm>
#include <cstring>

namespace fp4jit::sim {
namespace {

constexpr u32 kGarbage = 0xffadbeef;  // a NaN, and no address
constexpr int kTimeSlice = 4096;      // instructions; a wave that spins on another lets it run
constexpr u64 kHiddenArgumentBytes = 256;
constexpr u64 kPacketBytes = 64;

u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

// The caller's arguments, then the hidden ones behind gridDim and blockDim, then the dispatch packet.
std::shared_ptr<Allocation> place_arguments(const Dispatch& dispatch) {
  const u64 given = dispatch.arguments.size();
  const u64 declared = dispatch.kernel->argument_bytes;
  const bool hidden = declared >= given + kHiddenArgumentBytes;
  if (declared > (hidden ? round_up(given, 8) + kHiddenArgumentBytes : given)) {
    fault("kernel {} takes {} bytes of arguments and was given {}", dispatch.kernel->name, declared, given);
  }
  // Scalar loads of arguments may be rounded up to a cache line.
  const u64 packet = round_up(std::max(given, declared), 64) + 64;
  auto block = dispatch.kernel->program->memory().allocate(packet + kPacketBytes);
  u8* data = block->data(block->base());
  std::fill_n(data, block->size(), 0);
  std::ranges::copy(dispatch.arguments, reinterpret_cast<std::byte*>(data));
  for (int axis = 0; axis < 3; ++axis) {
    const u32 threads = dispatch.grid[axis] * dispatch.block[axis];
    std::memcpy(data + packet + 4 + 2 * axis, &dispatch.block[axis], 2);
    std::memcpy(data + packet + 12 + 4 * axis, &threads, 4);
    if (!hidden) continue;
    std::memcpy(data + round_up(given, 8) + 4 * axis, &dispatch.grid[axis], 4);
    std::memcpy(data + round_up(given, 8) + 12 + 2 * axis, &dispatch.block[axis], 2);
  }
  block->define(block->base(), block->size());
  return block;
}

std::array<u32, 3> coordinates(u64 id, const std::array<u32, 3>& extent) {
  return {static_cast<u32>(id % extent[0]), static_cast<u32>(id / extent[0] % extent[1]),
          static_cast<u32>(id / extent[0] / extent[1])};
}

}  // namespace

WorkgroupRunner::WorkgroupRunner(const Dispatch& dispatch, u64 seed)
    : dispatch_(dispatch),
      program_(*dispatch.kernel->program),
      arguments_(place_arguments(dispatch)),
      spaces_(program_.memory(), dispatch.lds_bytes(), dispatch.kernel->scratch_bytes, dispatch.waves()),
      slots_(dispatch.waves()),
      random_(seed) {
  for (Slot& slot : slots_) {
    for (Lanes& lanes : slot.wave.vectors) lanes.fill(kGarbage);
    slot.wave.index = static_cast<int>(order_.size());
    slot.wave.code_base = program_.base();
    order_.push_back(&slot);
  }
}

WorkgroupRunner::~WorkgroupRunner() { program_.memory().release(arguments_->base()); }

void WorkgroupRunner::enter(Slot& slot, u64 id) const {
  const KernelInfo& kernel = *dispatch_.kernel;
  Wave& wave = slot.wave;
  slot.state = State::running;
  slot.loads = 0;
  wave.pc = kernel.entry;  // with preloaded arguments too: the entry point loads them for firmware that does not
  wave.scalars.fill(kGarbage);
  wave.scalars[kScc] = 0;
  if (kernel.needs_dispatch_packet) wave.set_pair(0, arguments_->base() + arguments_->size() - kPacketBytes);
  if (kernel.takes_arguments) wave.set_pair(static_cast<int>(kernel.argument_sgpr), arguments_->base());
  u32 next = kernel.user_sgprs;
  const auto group = coordinates(id, dispatch_.grid);
  for (int axis = 0; axis < 3; ++axis) {
    if (bit(kernel.workgroup_ids, axis)) wave.scalars[next++] = group[axis];
  }
  const u32 first = wave.index * kLanes;
  const u32 lanes = std::min<u32>(dispatch_.threads() - first, kLanes);
  wave.set_pair(kExec, kAllLanes >> (kLanes - lanes));
  const bool flat = dispatch_.block[0] == dispatch_.threads();
  for (u32 lane = 0; lane < lanes; ++lane) {
    const auto [x, y, z] = flat ? std::array<u32, 3>{first + lane} : coordinates(first + lane, dispatch_.block);
    wave.vector(kFirstVgpr)[lane] = x | y << 10 | z << 20;
  }
}

void WorkgroupRunner::step(Slot& slot) {
  Wave& wave = slot.wave;
  const Instruction& instruction = program_.at(wave.pc);
  slot.current = &instruction;
  if (instruction.opcode == nullptr) fault("the simulator lacks this instruction");
  const Form form = instruction.form();
  if (options_.probe_loads != 0 && form >= Form::global && form != Form::scratch &&
      (instruction.opcode->direction != Direction::load || slot.loads++ == options_.probe_loads)) {
    slot.state = State::ended;
    return;
  }
  wave.pc += instruction.size;
  accesses_.count = 0;
  if (instruction.is_memory()) spaces_.resolve(wave, instruction, accesses_);
  for (Observer* observer : observers_) observer->observe(wave, instruction, accesses_);
  if (instruction.is_memory()) {
    perform(wave, instruction, accesses_);
  } else if (form != Form::matrix || options_.multiplies) {
    instruction.opcode->execute(wave, instruction);
  }
  if (form == Form::barrier) slot.state = State::at_barrier;
  if (form == Form::end) slot.state = State::ended;
}

void WorkgroupRunner::exceed_budget() const {
  const auto waiting = std::ranges::find(slots_, State::at_barrier, &Slot::state);
  if (waiting != slots_.end()) {
    fault("the barrier {} can never complete: wave {} waits there, and this wave has not arrived after {} instructions",
          waiting->current->quoted(), waiting->wave.index, executed_);
  }
  fault(
      "the workgroup has not ended after {} instructions (workgroups run one at a time, so none may wait for another)",
      executed_);
}

void WorkgroupRunner::run_to_barrier() {
  std::shuffle(order_.begin(), order_.end(), random_);
  for (bool running = true; running;) {
    running = false;
    for (Slot* slot : order_) {
      active_ = slot;
      for (int i = 0; i < kTimeSlice && slot->state == State::running; ++i, ++executed_) step(*slot);
      if (slot->state != State::running) continue;
      running = true;
      if (executed_ > options_.instruction_budget) exceed_budget();
    }
  }
}

void WorkgroupRunner::run(u64 id, std::span<Observer* const> observers, const RunOptions& options) {
  observers_ = observers;
  options_ = options;
  executed_ = 0;
  for (Slot& slot : slots_) enter(slot, id);
  for (Observer* observer : observers) observer->begin_workgroup(id, spaces_);
  try {
    for (run_to_barrier(); std::ranges::count(slots_, State::at_barrier, &Slot::state) != 0; run_to_barrier()) {
      // Waves that have ended count as arrived.
      for (Slot& slot : slots_) slot.state = slot.state == State::ended ? State::ended : State::running;
      if (executed_ > options_.instruction_budget) exceed_budget();
      for (Observer* observer : observers) observer->pass_barrier();
    }
  } catch (const Fault& cause) {
    const auto [x, y, z] = coordinates(id, dispatch_.grid);
    fault("{}: {} (kernel {}, workgroup {},{},{}, wave {})",
          active_->current != nullptr ? active_->current->quoted() : "at entry", cause.what(), dispatch_.kernel->name,
          x, y, z, active_->wave.index);
  }
  for (Observer* observer : observers) observer->end_workgroup();
}

}  // namespace fp4jit::sim
