// The commands and their flags. Each returns its exit status, or throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/shapes/model.hpp"
#include "lib/shapes/shapes.hpp"

namespace fp4jit::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

// The command under which `tune` starts its children.
inline constexpr const char* kTrialServerCommand = "serve-trials";

struct ProblemFlags {
  std::vector<std::string> shapes;
  std::vector<std::string> shape_files;
  std::vector<std::string> layers;
  std::string model;
  ModelOptions model_options;
  GivenFields fields;
};

struct DevicesFlags {
  std::string device;  // empty: all
  bool self_test = false;
  bool json = false;
};
int run_devices(const DevicesFlags& flags);

struct TuneFlags {
  ProblemFlags problems;
  std::vector<std::string> devices;
  std::string database;
  double budget_seconds = 0;
  bool exhaustive = false;
  bool retune = false;
  std::vector<std::string> configs;
  std::vector<std::string> families;
  std::string shard;
  int jobs = 0;
  double timeout_seconds = 0;
  std::string trials_file;
  std::string report_file;
  bool json = false;
};
int run_tune(const TuneFlags& flags);

struct BenchFlags {
  ProblemFlags problems;
  std::string device = "auto";
  std::vector<std::string> databases;
  std::vector<std::string> configs;
  std::string aiter_folder;
  std::string aiter_kernel;
  bool aiter_only = false;
  bool check_only = false;
  bool json = false;
};
int run_bench(const BenchFlags& flags);

struct ExplainFlags {
  ProblemFlags problems;
  std::string device = "auto";
  std::string arch;
  std::vector<std::string> databases;
  bool variants = false;
  bool json = false;
};
int run_explain(const ExplainFlags& flags);

struct EmitFlags {
  ProblemFlags problems;
  std::string arch;
  std::string config;
  std::vector<std::string> databases;
};
int run_emit(const EmitFlags& flags);

struct PrecompileFlags {
  std::vector<std::string> databases;
  std::string arch;
  std::string folder;
  bool json = false;
};
int run_precompile(const PrecompileFlags& flags);

struct RunFlags {
  std::string shape;
  GivenFields fields;
  std::string a, a_scale, b, b_scale, bias, out;
  float alpha = 1.0F;
  std::optional<float> a_global_scale;
  float limit = Arguments{}.limit;
  std::string device = "auto";
  std::string config;
  std::vector<std::string> databases;
  bool json = false;
};
int run_product(const RunFlags& flags);

struct QuantizeFlags {
  std::string format;
  std::string rule;
  std::optional<float> global_scale;
  std::string layout = "plain";
  std::string scale_layout = "plain";
  std::string in, out, out_scale;
  std::string device;  // empty: the host
  bool json = false;
};
int run_quantize(const QuantizeFlags& flags);

struct DatabaseFlags {
  std::vector<std::string> files;
  std::string out;
  bool json = false;
};
int run_db_check(const DatabaseFlags& flags);
int run_db_show(const DatabaseFlags& flags);
int run_db_merge(const DatabaseFlags& flags);

}  // namespace fp4jit::cli
