// A loaded code object.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "sim/execute/instruction.hpp"
#include "sim/execute/memory.hpp"

namespace fp4jit::sim {

class Program;

// What a kernel's descriptor says.
struct KernelInfo {
  const Program* program = nullptr;
  std::string name;
  u32 entry = 0;
  u32 lds_bytes = 0;
  u32 scratch_bytes = 0;  // per lane
  u32 argument_bytes = 0;
  u32 vgprs = 0;
  u32 sgprs = 0;
  u32 user_sgprs = 0;
  u32 workgroup_ids = 0;  // a bit for each of x, y and z that it is given
  bool needs_dispatch_packet = false;
  u32 argument_sgpr = 0;
  bool takes_arguments = false;
};

class Program {
 public:
  using Disassemble = std::function<std::string(std::span<const std::byte>)>;

  // Faults unless the image is a code object for gfx950. As in HIP, its own header gives its size.
  Program(const void* image, Memory& memory, const Disassemble& disassemble);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] const KernelInfo* find(const std::string& name) const;
  [[nodiscard]] u64 base() const { return image_->base(); }
  [[nodiscard]] Memory& memory() const { return memory_; }

  [[nodiscard]] const Instruction& at(u32 address) const {
    const u32 word = (address - text_address_) / 4;
    if (word >= by_word_.size() || by_word_[word] == nullptr)
      fault("control reaches {:#x}, where no instruction starts", address);
    return *by_word_[word];
  }

 private:
  void decode_all(std::string_view listing, u64 text_bytes);

  Memory& memory_;
  std::shared_ptr<Allocation> image_;
  std::map<std::string, KernelInfo> kernels_;
  u32 text_address_ = 0;
  std::vector<Instruction> instructions_;
  std::vector<const Instruction*> by_word_;
};

}  // namespace fp4jit::sim
