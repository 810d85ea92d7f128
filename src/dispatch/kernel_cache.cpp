#include "dispatch/kernel_cache.hpp"

#include <mutex>

#include "codegen/generate.hpp"

namespace fp4jit {

const Kernel& KernelCache::product(const Problem& problem, const Config& config) {
  Variant variant(key_of(problem, device_.info()), config);
  variant.first.problem.m = 0;
  {
    const std::shared_lock reading(mutex_);
    if (const auto found = products_.find(variant); found != products_.end()) return found->second;
    const auto failed = failures_.find(variant);
    if (failed != failures_.end() && std::chrono::steady_clock::now() < failed->second.retry) {
      throw Error(ErrorCode::compiler, failed->second.message);
    }
  }
  const auto code = compile(variant, generate_source(problem, config, device_.info().target));
  const std::unique_lock writing(mutex_);
  return products_.try_emplace(std::move(variant), device_, problem, config, *code).first->second;
}

std::shared_ptr<const CodeObject> KernelCache::compile(const Variant& variant, const std::string& source) {
  constexpr std::chrono::seconds kRetryAfter(30);
  try {
    return compiler_.compile(source, device_.info().target);
  } catch (const Error& error) {
    const std::unique_lock writing(mutex_);
    failures_[variant] = {error.what(), std::chrono::steady_clock::now() + kRetryAfter};
    throw;
  }
}

Function KernelCache::utility(std::string_view key, const char* name, const std::function<std::string()>& source) {
  {
    const std::shared_lock reading(mutex_);
    if (const auto found = utilities_.find(key); found != utilities_.end()) return found->second.function;
  }
  const auto code = compiler_.compile(source(), device_.info().target);
  const std::unique_lock writing(mutex_);
  if (const auto found = utilities_.find(key); found != utilities_.end()) return found->second.function;
  Utility loaded{device_.load(*code)};
  loaded.function = loaded.module->function(name, 0);
  return utilities_.emplace(key, std::move(loaded)).first->second.function;
}

}  // namespace fp4jit
