#include "sim/execute/program.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "sim/execute/syntax.hpp"

namespace fp4jit::sim {
namespace {

constexpr u32 kGfx950 = 0x4f;  // in the low byte of the ELF flags
constexpr u64 kLargestImage = 64 << 20;

// The hardware's 64 bytes.
struct Descriptor {
  u32 lds_bytes;
  u32 scratch_bytes;
  u32 argument_bytes;
  u32 reserved;
  i64 entry_offset;
  std::array<u32, 6> unused;
  u32 rsrc1;
  u32 rsrc2;
  u16 properties;
  u16 preload;
  u32 padding;
};
static_assert(sizeof(Descriptor) == 64);

class ElfFile {
 public:
  explicit ElfFile(const void* image) : bytes_(static_cast<const std::byte*>(image)) {
    if (std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) != 0) fault("the image is not an ELF file");
    const auto header = read<Elf64_Ehdr>(0);
    if (header.e_machine != EM_AMDGPU || (header.e_flags & 0xff) != kGfx950) fault("the code object is not for gfx950");
    size_ = std::min(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr), kLargestImage);
    for (u64 i = 0; i < header.e_shnum; ++i)
      sections_.push_back(read<Elf64_Shdr>(header.e_shoff + i * sizeof(Elf64_Shdr)));
  }

  [[nodiscard]] std::span<const std::byte> range(u64 offset, u64 bytes) const {
    if (offset > size_ || bytes > size_ - offset) fault("the code object is damaged");
    return {bytes_ + offset, bytes};
  }
  template <typename T>
  [[nodiscard]] T read(u64 offset) const {
    T value;
    std::memcpy(&value, range(offset, sizeof(T)).data(), sizeof(T));
    return value;
  }
  [[nodiscard]] std::string name_at(u64 offset) const {
    std::string name;
    while (const char c = read<char>(offset + name.size())) name += c;
    return name;
  }
  [[nodiscard]] const std::vector<Elf64_Shdr>& sections() const { return sections_; }
  [[nodiscard]] const Elf64_Shdr& section(u64 index) const {
    if (index >= sections_.size()) fault("the code object is damaged");
    return sections_[index];
  }

 private:
  const std::byte* bytes_;
  u64 size_ = sizeof(Elf64_Ehdr);
  std::vector<Elf64_Shdr> sections_;
};

KernelInfo read_kernel(const Descriptor& descriptor, u64 address) {
  return {.entry = static_cast<u32>(address + descriptor.entry_offset),
          .lds_bytes = descriptor.lds_bytes,
          .scratch_bytes = descriptor.scratch_bytes,
          .argument_bytes = descriptor.argument_bytes,
          .vgprs = 8 * ((descriptor.rsrc1 & 63) + 1),
          .sgprs = 8 * ((descriptor.rsrc1 >> 6 & 15) + 1),
          .user_sgprs = descriptor.rsrc2 >> 1 & 31,
          .workgroup_ids = descriptor.rsrc2 >> 7 & 7,
          .needs_dispatch_packet = bit(descriptor.properties, 1),
          .argument_sgpr = 2U * std::popcount(descriptor.properties & 6U),
          .takes_arguments = bit(descriptor.properties, 3)};
}

void read_kernels(const ElfFile& elf, const Elf64_Shdr& symbols, std::map<std::string, KernelInfo>& kernels) {
  for (u64 at = 0; at < symbols.sh_size; at += sizeof(Elf64_Sym)) {
    const auto symbol = elf.read<Elf64_Sym>(symbols.sh_offset + at);
    std::string name = elf.name_at(elf.section(symbols.sh_link).sh_offset + symbol.st_name);
    if (!name.ends_with(".kd")) continue;
    name.resize(name.size() - 3);
    const Elf64_Shdr& home = elf.section(symbol.st_shndx);
    kernels[name] = read_kernel(elf.read<Descriptor>(home.sh_offset + symbol.st_value - home.sh_addr), symbol.st_value);
    kernels[name].name = name;
  }
}

}  // namespace

Program::Program(const void* image, Memory& memory, const Disassemble& disassemble) : memory_(memory) {
  const ElfFile elf(image);
  std::vector<std::byte> loaded;
  for (const Elf64_Shdr& section : elf.sections()) {
    if (section.sh_type == SHT_DYNSYM) read_kernels(elf, section, kernels_);
    if ((section.sh_flags & SHF_ALLOC) == 0) continue;
    if (section.sh_addr > kLargestImage || section.sh_size > kLargestImage) fault("the code object is damaged");
    loaded.resize(std::max<u64>(loaded.size(), section.sh_addr + section.sh_size));
    if (section.sh_type == SHT_NOBITS) continue;
    const auto contents = elf.range(section.sh_offset, section.sh_size);
    std::ranges::copy(contents, loaded.data() + section.sh_addr);
    if ((section.sh_flags & SHF_EXECINSTR) != 0) {
      text_address_ = static_cast<u32>(section.sh_addr);
      decode_all(disassemble(contents), contents.size());
    }
  }
  for (auto& [name, kernel] : kernels_) kernel.program = this;
  image_ = memory.allocate(loaded.size());
  std::ranges::copy(loaded, reinterpret_cast<std::byte*>(image_->data(base())));
  image_->define(base(), loaded.size());
}

Program::~Program() { memory_.release(base()); }

void Program::decode_all(std::string_view listing, u64 text_bytes) {
  const auto cut = [](std::string_view& text, char separator) {
    const std::string_view head = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(head.size() + 1, text.size()));
    return head;
  };
  instructions_.clear();
  while (!listing.empty()) {
    std::string_view line = cut(listing, '\n');
    const i64 offset = parse_integer(cut(line, ' '));
    const i64 size = parse_integer(cut(line, ' '));
    instructions_.push_back(decode(line, static_cast<u32>(text_address_ + offset), static_cast<u32>(size)));
  }
  by_word_.assign(text_bytes / 4, nullptr);
  for (const Instruction& instruction : instructions_)
    by_word_.at((instruction.address - text_address_) / 4) = &instruction;
}

const KernelInfo* Program::find(const std::string& name) const {
  const auto found = kernels_.find(name);
  return found == kernels_.end() ? nullptr : &found->second;
}

}  // namespace fp4jit::sim
