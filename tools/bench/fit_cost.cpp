// Refits a vendor's cost model to tuning runs, and says how well it does on weights that the fit has not seen.
//
//   fit_cost TRIALS.csv... [--write src/codegen/{cdna,nvidia}/prices.hpp]
#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <iterator>

#include "base/error.hpp"
#include "lib/cost_fit.hpp"
#include "os/files.hpp"

namespace fp4jit {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30;

template <typename Prices>
void report(std::string_view what, const std::vector<Contest>& contests, const Prices& prices) {
  const FitQuality quality = judge_prices(contests, prices);
  fmt::print("{:<38}{:>9}{:>13.1f}%{:>11.3f}{:>12.3f}\n", what, contests.size(), 100 * quality.median_error,
             quality.mean_loss, quality.worst_loss);
}

template <typename Prices>
void refit(const std::vector<Contest>& all, const std::vector<Contest>& seen, const std::vector<Contest>& held_out,
           const std::string& header) {
  fmt::print("{:<38}{:>9}{:>14}{:>11}{:>12}\n", "prices, and where they are judged", "problems", "median error",
             "mean loss", "worst loss");
  report("this build's, on all", all, Prices{});
  const Prices fitted_to_seen = fit_prices(seen, Prices{});
  report("fitted to some, on those", seen, fitted_to_seen);
  report("fitted to some, on those left out", held_out, fitted_to_seen);
  const Prices fitted = fit_prices(all, Prices{});
  report("fitted to all, on all", all, fitted);
  fmt::print("A loss is the time of the model's first choice over that of the best variant tried.\n");
  if (!header.empty()) StagedFile(header, with_prices(read_file(header, kMaxFileBytes), fitted)).commit();
}

void run(std::vector<std::string> files) {
  std::string header;
  if (files.size() > 2 && files[files.size() - 2] == "--write") {
    header = files.back();
    files.resize(files.size() - 2);
  }
  if (files.empty() || std::ranges::any_of(files, [](const std::string& file) { return file.starts_with("--"); })) {
    reject("usage: fit_cost TRIALS.csv... [--write PATH/TO/prices.hpp]");
  }
  std::vector<Contest> all;
  for (const std::string& file : files) {
    for (const std::string& note : add_trials(read_file(file, kMaxFileBytes), file, all))
      fmt::print(stderr, "{}\n", note);
  }
  std::vector<Contest> held_out;
  std::vector<Contest> seen;
  std::ranges::partition_copy(all, std::back_inserter(held_out), std::back_inserter(seen), is_held_out,
                              &Contest::problem);
  if (held_out.empty() || seen.empty())
    reject("these trials have too few weights to leave some out; tune a dozen or more");

  (all.front().target.vendor == Vendor::amd ? refit<cdna::Prices> : refit<nvidia::Prices>)(all, seen, held_out, header);
}

}  // namespace
}  // namespace fp4jit

int main(int argc, char** argv) {
  try {
    fp4jit::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "fit_cost: {}\n", error.what());
    return 1;
  }
}
