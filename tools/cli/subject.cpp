#include "subject.hpp"

#include <fmt/core.h>

#include "core/experts.hpp"
#include "db/entry_json.hpp"
#include "lib/shapes/shapes.hpp"
#include "tune/rig.hpp"

namespace fp4jit::cli {

Subject subject_of(const Problem& problem, const DeviceInfo& device) {
  Problem ungrouped = problem;
  ungrouped.grouping = Grouping::none;  // the op shows it
  return {.name = describe(problem),
          .op = stored_op(problem),
          .shape = shape_text(problem),
          .fields = fields_text(ungrouped),
          .key = key_object(key_of(problem, device)),
          .roofline_us = roofline_us(problem, device.target)};
}

Subject subject_of(const MoeProblem& layer, const DeviceInfo& device) {
  Problem shown = products_of(layer).up;
  shown.n = layer.hidden;
  shown.k = layer.intermediate;
  Subject subject = subject_of(shown, device);
  subject.name = describe(layer);
  subject.key["op"] = subject.op = fmt::format("{}{}", name_of(layer.op), kLayerSuffix);
  subject.key.erase("grouping");
  subject.roofline_us = roofline_us(layer, device.target);
  return subject;
}

std::string roofline_share(const Subject& subject, double us) {
  return us != 0 ? fmt::format("{:.0f}%", 100 * subject.roofline_us / us) : "-";
}

}  // namespace fp4jit::cli
