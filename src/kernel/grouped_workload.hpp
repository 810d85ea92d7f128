// Workload's counterparts for a grouped or an activated product, and for a layer.
#pragma once

#include <deque>

#include "device/buffer.hpp"
#include "kernel/grouped_judge.hpp"
#include "kernel/layer.hpp"
#include "kernel/workload.hpp"

namespace fp4jit {

class GroupedWorkload final : public CheckedOperands {
 public:
  // The weights of the experts that have rows are copied until the copies hold `rotation_bytes`. The device must
  // outlive the workload.
  GroupedWorkload(Device& device, GroupedOperands operands, std::size_t rotation_bytes = 0, int max_copies = 1);

  [[nodiscard]] const GroupedOperands& operands() const { return operands_; }
  [[nodiscard]] int copies() const override { return copies_; }

  // Dense, and without a workspace. `copy` wraps around. Copy 0 has the routing that is judged, and the others may not.
  [[nodiscard]] Arguments arguments(int copy = 0) const;
  [[nodiscard]] const Routing& routing() const { return routing_; }

  void poison(Stream stream) const override;
  std::optional<std::string> check(Stream stream, double least_share = 1.0) override;

  // For C in another place.
  GroupedJudge& judge() { return judge_; }

 private:
  template <typename Value>
  const Value* upload(const std::vector<Value>& values);
  void upload_weights(std::size_t rotation_bytes, int max_copies);
  void upload_routing();

  Device& device_;
  GroupedOperands operands_;
  GroupedJudge judge_;
  std::deque<Buffer> inputs_;
  Buffer c_;
  Buffer y_;
  Arguments arguments_;
  Routing routing_;
  std::vector<const std::int32_t*> groups_;  // of each draw
  int copies_ = 1;
  std::int64_t experts_between_copies_ = 0;
};

// A layer's two products, on the routing and the tokens of the first. The second is judged on what the first gave.
class LayerWorkload final : public CheckedOperands {
 public:
  LayerWorkload(Device& device, GroupedOperands up, GroupedOperands down, std::size_t rotation_bytes = 0,
                int max_copies = 1);

  [[nodiscard]] int copies() const override { return up_.copies(); }

  // With a workspace of its own.
  [[nodiscard]] MoeArguments arguments(int copy = 0) const;

  // The workspace too.
  void poison(Stream stream) const override;

  // Only for a whole run.
  std::optional<std::string> check(Stream stream, double least_share = 1.0) override;

 private:
  Device& device_;
  Layer layer_;
  GroupedWorkload up_;
  GroupedWorkload down_;
  Buffer workspace_;
};

}  // namespace fp4jit
