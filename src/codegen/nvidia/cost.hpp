// A rough time for an NVIDIA variant, good for ranking alone.
#pragma once

#include <initializer_list>

#include "codegen/nvidia/geometry.hpp"
#include "codegen/nvidia/prices.hpp"

namespace fp4jit::nvidia {

// What a family adds to the geometry for the cost model.
struct Engine {
  bool warpgroup = false;  // multiplies with wgmma
  int feeder_warps = 0;    // 0: the math warps convert the activations themselves
  int registers = 0;       // of one thread
};

// Work that overlaps takes a little longer than its longest part.
double overlapped(std::initializer_list<double> parts);

// What a variant asks of the busiest multiprocessor and of the chip. It refers to the variant, which must outlive it.
class CostModel {
 public:
  CostModel(const Variant& variant, const Engine& engine);

  [[nodiscard]] double us(const Prices& prices = {}) const;

 private:
  [[nodiscard]] double launching(const Prices& prices) const;
  [[nodiscard]] double widening_ahead(const Prices& prices) const;
  [[nodiscard]] double preparing(const Prices& prices) const;
  [[nodiscard]] double converting(const Prices& prices) const;
  [[nodiscard]] double memory(const Prices& prices) const;
  [[nodiscard]] double issuing(const Prices& prices) const;
  [[nodiscard]] double multiplying(const Prices& prices) const;
  [[nodiscard]] double feeding(const Prices& prices) const;
  [[nodiscard]] double waiting(const Prices& prices) const;
  [[nodiscard]] double finishing(const Prices& prices) const;
  [[nodiscard]] double sharing(const Prices& prices) const;

  // In grouped_cost.cpp.
  [[nodiscard]] double grouped(const Prices& prices) const;
  [[nodiscard]] double steps_around(const Prices& prices) const;
  [[nodiscard]] double grouped_memory(const Prices& prices) const;
  [[nodiscard]] double grouped_work(const Prices& prices) const;

  [[nodiscard]] double widening(const Prices& prices) const;
  [[nodiscard]] double job(const Prices& prices) const;
  [[nodiscard]] double multicast_saving(const Prices& prices) const;
  [[nodiscard]] double jostling(const Prices& prices) const;
  [[nodiscard]] double stall_factor(const Prices& prices) const;
  [[nodiscard]] double scheduled_turns() const;
  [[nodiscard]] double filled_share() const;
  [[nodiscard]] double fp8_ends(const Prices& prices) const;
  [[nodiscard]] double image_kilobytes() const;

  Variant variant_;
  Engine engine_;
  Geometry geometry_;
  bool fp8_;
  bool ahead_;
  int overlap_;
  bool tma_;
  bool copied_;
  bool many_tiles_;
  double matrices_;  // of weights
  double row_tiles_;
  double sharers_ = 0;  // of a tile that stream-K deals out
  double groups_;       // the workgroups of the busiest multiprocessor
  double resident_;     // of those, at a time
  double room_;         // for how many it has room
  double tiles_;        // the slices of tiles that they take in all; under stream-K, parts of tiles count in part
  double rounds_;       // of those, one after another
  double busy_share_;   // of the chip's time
  double warps_per_scheduler_;
  double turns_;  // steps of one warp, for each tile
  double jobs_;   // for each tile
};

}  // namespace fp4jit::nvidia
