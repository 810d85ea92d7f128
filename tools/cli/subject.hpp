// How results name a problem or a layer.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "db/json.hpp"
#include "device/device.hpp"
#include "fp4jit/moe.hpp"

namespace fp4jit::cli {

struct Subject {
  std::string name;  // in messages
  std::string op;    // these three in tables
  std::string shape;
  std::string fields;
  OrderedJson key;
  double roofline_us = 0;
};

Subject subject_of(const Problem& problem, const DeviceInfo& device);

// Its m, n and k are T, H and I. Its other fields are those of its first product.
Subject subject_of(const MoeProblem& layer, const DeviceInfo& device);

// "42%", or "-" without a time.
std::string roofline_share(const Subject& subject, double us);

}  // namespace fp4jit::cli
