// Runs another compiler's kernel for test_triton_kernels.py, and prints its instructions.
//
//   run_kernel DEVICE CODE_OBJECT KERNEL GRID_X GRID_Y THREADS LDS_BYTES FILE...
//
// Each file is a buffer that the kernel takes, and is replaced by what the kernel leaves there. An empty one is null.
#include <fmt/core.h>

#include "device/buffer.hpp"
#include "jit/compiler.hpp"
#include "os/files.hpp"
#include "support/code_object.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kLargestFile = 16 << 20;
constexpr std::size_t kFirstFile = 7;

void run(const std::vector<std::string>& words) {
  const auto number = [&](std::size_t index) { return static_cast<std::uint32_t>(std::stoul(words.at(index))); };
  const auto compiler = std::make_shared<Compiler>();
  const auto device = open_device(words.at(0), compiler);
  const std::string object = read_file(words.at(1), kLargestFile);
  const auto module = device->load(std::as_bytes(std::span(object)));
  fmt::print("{}",
             compiler->disassemble(test::instructions_of(std::as_bytes(std::span(object))), device->info().target));

  std::vector<Buffer> buffers;
  std::vector<std::byte*> pointers;
  for (std::size_t index = kFirstFile; index < words.size(); ++index) {
    const std::string contents = read_file(words[index], kLargestFile);
    pointers.push_back(
        buffers.emplace_back(*device, std::vector<std::uint8_t>(contents.begin(), contents.end())).data());
  }
  device->launch({.function = module->function(words.at(2), static_cast<int>(number(6))),
                  .grid_x = number(3),
                  .grid_y = number(4),
                  .threads = number(5),
                  .dynamic_shared_bytes = number(6),
                  .arguments = std::as_bytes(std::span(pointers))},
                 nullptr);
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const auto contents = buffers[index].download();
    write_atomically(words[kFirstFile + index], std::string(contents.begin(), contents.end()));
  }
}

}  // namespace
}  // namespace fp4jit

int main(int argc, char** argv) {
  try {
    fp4jit::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "run_kernel: %s\n", error.what());
    return 1;
  }
}
