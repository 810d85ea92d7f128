#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "tune/stopwatch.hpp"
#include "tune/tuner.hpp"

namespace fp4jit::cli {

// A bar on standard error if that is a terminal, and a line for each finished shape in any case. Thread-safe.
class Progress {
 public:
  explicit Progress(std::size_t shapes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::size_t shape, std::string_view name, const TuneProgress& progress);
  void finish(std::size_t shape, std::string_view summary);

 private:
  void erase() const;

  std::mutex mutex_;
  std::size_t shapes_;
  std::size_t finished_ = 0;
  std::map<std::size_t, double> running_;  // each shape's fraction
  bool terminal_;
  Stopwatch since_drawn_;
};

}  // namespace fp4jit::cli
