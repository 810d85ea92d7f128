#include "support/code_object.hpp"

#include <elf.h>

#include <cstring>

namespace fp4jit::test {

std::vector<std::byte> instructions_of(std::span<const std::byte> code_object) {
  Elf64_Ehdr header;
  std::memcpy(&header, code_object.data(), sizeof header);
  std::vector<std::byte> code;
  for (int index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr section;
    std::memcpy(&section, code_object.data() + header.e_shoff + index * sizeof section, sizeof section);
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    const auto contents = code_object.subspan(section.sh_offset, section.sh_size);
    code.insert(code.end(), contents.begin(), contents.end());
  }
  return code;
}

}  // namespace fp4jit::test
