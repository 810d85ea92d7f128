// The activations, in fp32. NaN passes through each, and through the limit.
#pragma once
#include "common/problem.hip"

// The first two are good to about one unit in the last place.
#ifdef __AMDGCN__
DEVICE float two_to_the(float exponent) { return __builtin_amdgcn_exp2f(exponent); }
DEVICE float one_over(float value) { return __builtin_amdgcn_rcpf(value); }
DEVICE float at_most(float value, float limit) { return __builtin_elementwise_minimum(value, limit); }
DEVICE float within(float value, float limit) { return __builtin_elementwise_maximum(at_most(value, limit), -limit); }
#else
DEVICE float two_to_the(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}
DEVICE float one_over(float value) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
  return inverse;
}
DEVICE float at_most(float value, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
}
DEVICE float within(float value, float limit) { return -at_most(-at_most(value, limit), limit); }
#endif

constexpr float kLog2OfE = 1.44269504f;

DEVICE float sigmoid(float value, float slope) { return one_over(1.0f + two_to_the(value * (-slope * kLog2OfE))); }

// The standard normal distribution, within 2^-22: formula 7.1.26 of Abramowitz and Stegun's handbook.
DEVICE float normal_distribution(float value) {
  const float distance = (value < 0.0f ? -value : value) * 0.70710678f;
  const float t = one_over(1.0f + 0.3275911f * distance);
  const float series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const float tail = 0.5f * series * two_to_the(distance * distance * -kLog2OfE);
  return value < 0.0f ? tail : 1.0f - tail;
}

// An ungated activation ignores `up`.
DEVICE float activate(float gate, float up, float limit) {
  gate = at_most(gate, limit);
  up = within(up, limit);
  switch (kActivation) {
    case Activation::none: break;
    case Activation::silu: return gate * sigmoid(gate, 1.0f) * up;
    case Activation::gpt_oss: return gate * sigmoid(gate, 1.702f) * (up + 1.0f);
    case Activation::gelu: return gate * normal_distribution(gate) * up;
    case Activation::relu2: return gate < 0.0f ? 0.0f : gate * gate;
  }
  return gate;
}
static_assert(is_one_of(kActivation, Activation::none, Activation::silu, Activation::gpt_oss, Activation::gelu,
                        Activation::relu2));
