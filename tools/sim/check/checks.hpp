// The rules that the chip does not enforce, though results depend on them.
#pragma once

#include "sim/check/coherence.hpp"
#include "sim/check/definedness.hpp"
#include "sim/check/hazards.hpp"
#include "sim/check/lds_races.hpp"
#include "sim/check/waits.hpp"

namespace fp4jit::sim {

// For one launch.
class Checks {
 public:
  explicit Checks(const Dispatch& dispatch)
      : waits_(dispatch.waves()),
        hazards_(dispatch.waves()),
        lds_races_(waits_, dispatch.lds_bytes()),
        coherence_(waits_, dispatch.waves()),
        definedness_(dispatch.waves()) {}

  // Waits come first: the others ask it what has completed.
  std::vector<Observer*> observers() { return {&waits_, &hazards_, &lds_races_, &coherence_, &definedness_}; }

 private:
  Waits waits_;
  Hazards hazards_;
  LdsRaces lds_races_;
  Coherence coherence_;
  Definedness definedness_;
};

}  // namespace fp4jit::sim
