// A step of a tile's activations in shared memory: atoms in wgmma's 128-byte swizzle, each with one row of eight
// 16-byte chunks for every token.
#pragma once
#include "nvidia/geometry.hip"

constexpr int kAtomBytes = kTileM * 128;
constexpr int kPlaneAtoms = kAType == DType::fp8 ? 1 : 2;
constexpr int kPlaneBytes = kPlaneAtoms * kAtomBytes;
static_assert(kImageBytes == kPlanes * kPlaneBytes);

DEVICE int image_offset(int token, int atom, int chunk) {
  return atom * kAtomBytes + token * 128 + (chunk ^ token % 8) * 16;
}
