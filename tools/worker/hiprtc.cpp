#include <hip/hiprtc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "backend.hpp"
#include "os/libraries.hpp"
#include "os/shared_library.hpp"
#include "rtc_program.hpp"

namespace fp4jit {
namespace {

struct HiprtcApi {
  SharedLibrary library;
  FP4JIT_IMPORT(error_text, hiprtcGetErrorString);
  FP4JIT_IMPORT(create, hiprtcCreateProgram);
  FP4JIT_IMPORT(compile, hiprtcCompileProgram);
  FP4JIT_IMPORT(log_size, hiprtcGetProgramLogSize);
  FP4JIT_IMPORT(log, hiprtcGetProgramLog);
  FP4JIT_IMPORT(code_size, hiprtcGetCodeSize);
  FP4JIT_IMPORT(code, hiprtcGetCode);
  FP4JIT_IMPORT(destroy, hiprtcDestroyProgram);
};

// hipRTC opens comgr by name at its first compile. Loading the copy beside it now makes that the one it gets, and
// makes it and its LLVM part of the identity.
SharedLibrary open_comgr() {
  if (const auto loaded = loaded_library("libamd_comgr")) return SharedLibrary(*loaded);
  const auto folder = loaded_library("libhiprtc").value_or("").parent_path();
  return SharedLibrary(library_in(folder, "libamd_comgr").value_or("libamd_comgr.so.3"));
}

// comgr's header is not in every installation that has the library; these few calls are stable. Success is 0.
class Disassembler {
 public:
  Disassembler(const SharedLibrary& comgr, const std::string& arch)
      : decode_(comgr.get<Decode>("amd_comgr_disassemble_instruction")) {
    const auto create = comgr.get<Create>("amd_comgr_create_disassembly_info");
    const auto ignore_address = [](std::uint64_t, void*) {};
    if (create(("amdgcn-amd-amdhsa--" + arch).c_str(), read, print, ignore_address, &info_) != 0) {
      fail(ErrorCode::compiler, "it is too old for {}", arch);
    }
  }

  [[nodiscard]] std::string listing(std::string_view code) const {
    constexpr std::uint64_t kWord = 4;
    std::string text;
    for (std::uint64_t offset = 0, size = 0; offset < code.size(); offset += size) {
      Cursor cursor{code};
      if (decode_(info_, offset, &cursor, &size) != 0 || size == 0) {
        size = kWord;
        cursor.instruction = ".invalid";
      }
      if (cursor.instruction.starts_with("v_mfma_ld_scale_b32") && offset + kScaledMfmaBytes <= code.size()) {
        if (auto whole = scaled_mfma(code.substr(offset, kScaledMfmaBytes))) {
          size = kScaledMfmaBytes;
          cursor.instruction = std::move(*whole);
        }
      }
      text += fmt::format("{} {} {}\n", offset, size, cursor.instruction);
    }
    return text;
  }

 private:
  struct Cursor {
    std::string_view code;
    std::string instruction;
  };
  using Read = std::uint64_t (*)(std::uint64_t from, char* to, std::uint64_t size, void* cursor);
  using Print = void (*)(const char* instruction, void* cursor);
  using Create = int (*)(const char* isa, Read, Print, void (*annotate)(std::uint64_t, void*), std::uint64_t* info);
  using Decode = int (*)(std::uint64_t info, std::uint64_t address, void* cursor, std::uint64_t* size);

  static constexpr std::uint64_t kScaledMfmaBytes = 16;

  // LLVM 21 takes a scaled MFMA's operands to be eight registers wide before it looks at their format, so an FP4
  // operand in the last four registers leaves it only the prefix. This decodes the instruction with both operands at
  // register 0, and puts their real numbers back.
  [[nodiscard]] std::optional<std::string> scaled_mfma(std::string_view bytes) const {
    std::array<std::uint32_t, 4> words{};
    std::memcpy(words.data(), bytes.data(), kScaledMfmaBytes);
    const std::array firsts{words[3] & 0xFF, words[3] >> 9 & 0xFF};
    words[3] &= ~(0xFFU | 0xFFU << 9);
    Cursor cursor{{reinterpret_cast<const char*>(words.data()), kScaledMfmaBytes}};
    std::uint64_t size = 0;
    if (decode_(info_, 0, &cursor, &size) != 0 || size != kScaledMfmaBytes) return std::nullopt;
    std::size_t at = 0;
    for (const std::uint32_t first : firsts) {
      at = cursor.instruction.find('[', cursor.instruction.find(',', at));
      if (at == std::string::npos) return std::nullopt;
      // The one digit of "[0:3]", or of "[0:7]" for FP8.
      const std::uint32_t last = first + (cursor.instruction.at(at + 3) - '0');
      if (last > 255) return std::nullopt;
      cursor.instruction.replace(at, std::size("[0:3]") - 1, fmt::format("[{}:{}]", first, last));
    }
    return cursor.instruction;
  }

  static std::uint64_t read(std::uint64_t from, char* to, std::uint64_t size, void* cursor) {
    const std::string_view code = static_cast<Cursor*>(cursor)->code;
    return from < code.size() ? code.copy(to, size, from) : 0;
  }

  static void print(const char* instruction, void* cursor) {
    std::string& line = static_cast<Cursor*>(cursor)->instruction;
    line = instruction + std::strspn(instruction, " \t");
    std::ranges::replace(line, '\n', ' ');
    line.erase(line.find_last_not_of(' ') + 1);
  }

  Decode decode_;
  std::uint64_t info_ = 0;
};

class Hiprtc final : public Backend {
 public:
  // Making the disassembler also proves that this LLVM knows the chip; hipRTC would abort if it did not.
  Hiprtc(const std::string& path, const std::string& arch)
      : api_{SharedLibrary(path)}, disassembler_(open_comgr(), arch) {}

  std::string identity() override {
    return fmt::format("hipRTC ({})", identify_libraries({"libhiprtc", "libamd_comgr", "libLLVM", "libclang"}));
  }

  std::string compile(const std::string& source, std::vector<const char*> options) override {
    return compile_program<hiprtcProgram>(api_, source, options);
  }

  std::string disassemble(const std::string& machine_code) override { return disassembler_.listing(machine_code); }

 private:
  HiprtcApi api_;
  Disassembler disassembler_;
};

}  // namespace

std::unique_ptr<Backend> open_hiprtc(const std::string& library, const std::string& arch) {
  setenv("AMD_COMGR_CACHE", "0", 1);  // it would store every result a second time
  return std::make_unique<Hiprtc>(library, arch);
}

}  // namespace fp4jit
