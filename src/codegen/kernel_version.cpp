// What the generator makes is too much to hash, so kernel_version() takes the templates, and what each family adds to
// them for a few examples.
#include <fmt/format.h>

#include <array>
#include <map>
#include <mutex>

#include "base/hash.hpp"
#include "codegen/generate.hpp"
#include "codegen/registry.hpp"
#include "codegen/variants.hpp"
#include "os/fork.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kVersionLength = 16;

constexpr std::array kExampleProblems{
    Problem{Op::mxfp4, 512, 2880, 2880, 1, DType::bf16, DType::bf16, Layout::aiter, Layout::aiter},
    Problem{Op::mxfp4_w4a16, 512, 4096, 4096, 1, DType::bf16, DType::fp32, Layout::plain, Layout::plain},
    Problem{Op::mxfp4_w4a16, 512, 1000, 2080, 1, DType::fp16, DType::fp16, Layout::plain, Layout::blocked},
    Problem{Op::nvfp4, 512, 1, 4112, 1, DType::fp4, DType::fp16, Layout::plain, Layout::blocked, Layout::aiter},
    Problem{Op::nvfp4_w4a16, 512, 4096, 4096, 1, DType::bf16, DType::bf16, Layout::sm90_v1, Layout::sm90_v1},
    Problem{Op::mxfp4_w4a8, 512, 2880, 2880, 1, DType::bf16, DType::bf16, Layout::aiter, Layout::aiter},
    Problem{.m = 512,
            .n = 1024,
            .k = 2048,
            .activation = Activation::silu,
            .grouping = Grouping::moe_up,
            .experts = 32,
            .topk = 4},
    Problem{.op = Op::nvfp4_w4a16,
            .m = 512,
            .n = 2048,
            .k = 512,
            .grouping = Grouping::moe_down,
            .experts = 32,
            .topk = 4}};

std::string text_of(const Amount& amount) {
  return fmt::format(" {}+{}+{}", amount.fixed, amount.per_row_tile, amount.per_tile);
}

std::string text_of(const Program& program) {
  std::string text = text_of(program.counters);
  for (const Amount& bytes : program.region_bytes) text += text_of(bytes);
  for (const Step& step : program.steps) {
    text += fmt::format(" {} {} {} {} {} {} {}", step.kernel, step.threads, step.dynamic_shared_bytes,
                        text_of(step.groups), step.most_groups, step.dependent, step.tma_rows);
  }
  return text;
}

std::string generated_examples(const Target& target) {
  std::string text;
  for (const Family* family : families_for(target)) {
    for (const Config& config : family->examples()) {
      for (const Problem& problem : kExampleProblems) {
        if (why_illegal(problem, config, target)) continue;
        text += generate_source(problem, config, target, Detail::outline);
        text += text_of(program_of(problem, config, target));
      }
    }
  }
  return text;
}

}  // namespace

std::string kernel_version(const Target& target) {
  static Mutex mutex;
  static std::map<std::string, std::string> versions;
  const std::scoped_lock lock(mutex);
  std::string& version = versions[target.arch];
  if (version.empty()) {
    // The usual card's, so that all cards of an architecture agree.
    version = digest({without_comments(templates_under("common/")),
                      without_comments(templates_under(target.vendor == Vendor::amd ? "cdna/" : "nvidia/")),
                      generated_examples(target_for(target.arch))})
                  .substr(0, kVersionLength);
  }
  return version;
}

}  // namespace fp4jit
