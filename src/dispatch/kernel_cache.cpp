#include "dispatch/kernel_cache.hpp"

#include <mutex>

#include "codegen/generate.hpp"

namespace fp4jit {

const Kernel& KernelCache::product(const Problem& problem, const Config& config) {
  std::pair key(key_of(problem, device_.info()), config);
  key.first.problem.m = 0;
  {
    const std::shared_lock reading(mutex_);
    if (const auto found = products_.find(key); found != products_.end()) return found->second;
  }
  const Target& target = device_.info().target;
  Kernel kernel(device_, problem, config, *compiler_.compile(generate_source(problem, config, target), target));
  const std::unique_lock writing(mutex_);
  return products_.try_emplace(std::move(key), std::move(kernel)).first->second;
}

Function KernelCache::utility(std::string_view key, const char* name, const std::function<std::string()>& source) {
  {
    const std::shared_lock reading(mutex_);
    if (const auto found = utilities_.find(key); found != utilities_.end()) return found->second.function;
  }
  Utility loaded{device_.load(*compiler_.compile(source(), device_.info().target))};
  loaded.function = loaded.module->function(name, 0);
  const std::unique_lock writing(mutex_);
  return utilities_.try_emplace(std::string(key), std::move(loaded)).first->second.function;
}

}  // namespace fp4jit
