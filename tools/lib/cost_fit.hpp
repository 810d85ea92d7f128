// Fits a cost model to the files that `fp4jit tune --trials` writes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/cdna/prices.hpp"
#include "codegen/nvidia/prices.hpp"
#include "core/config.hpp"
#include "core/problem_fields.hpp"
#include "core/target.hpp"

namespace fp4jit {

// One problem's variants on one card, with their times.
struct Contest {
  Problem problem;
  Target target;
  std::map<Config, double> us;
  std::string source = "measured";
};

// Adds the variants that passed, and returns a message for each line that it left out. Throws ErrorCode::bad_file for
// a file that is no such CSV file, or whose times differ from the earlier ones in vendor or source.
std::vector<std::string> add_trials(std::string bytes, const std::string& name, std::vector<Contest>& contests);

// Whether a problem's weights are among the quarter that a fit leaves out, to be judged on.
bool is_held_out(const Problem& problem);

// Prices are nvidia::Prices or cdna::Prices, to suit the contests.

// Aims at the order of each problem's leading variants, more than at their times.
template <typename Prices>
Prices fit_prices(const std::vector<Contest>& contests, const Prices& start);

struct FitQuality {
  double median_error = 0;  // of a time, as a share of it
  // The time of the variant that the model ranks first, over the best one's.
  double mean_loss = 1;  // geometric
  double worst_loss = 1;
};

// For at least one contest.
template <typename Prices>
FitQuality judge_prices(const std::vector<Contest>& contests, const Prices& prices);

// The text of prices.hpp, with these values in place of its own.
template <typename Prices>
std::string with_prices(const std::string& header, const Prices& prices);

}  // namespace fp4jit
