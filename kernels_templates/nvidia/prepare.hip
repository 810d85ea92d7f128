// Converts A once, into the very images that the family `wgmma` fetches. A workgroup takes up to kPrepareTokens tokens
// of one step. It is small so that it fits beside a product that is still running.
#include "nvidia/activations.hip"
#include "nvidia/feed_by_tma.hip"

extern "C" __global__ void __launch_bounds__(4 * kPrepareTokens) fp4jit_prepare(KERNEL_PARAMETERS) {
  constexpr u32 kParts = ceil_div(kTileM, kPrepareTokens);
  constexpr int kLandedAtomBytes = kPrepareTokens * 128;
  __shared__ __align__(128) u8 landed[2 * kLandedAtomBytes];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const u32 first_token = group_x() % kParts * kPrepareTokens;
  const u32 own_token = first_token + warp_id() * 8;
  const int step = group_x() / kParts % kSteps;
  const Tile tile = Scheduler::row_tile(args, group_x() / (kParts * kSteps));
  if (kTileM % kPrepareTokens != 0 && own_token >= kTileM) return;

  const EightRows<kLandedAtomBytes> tokens(args, tile, step, own_token);
  u8* const image = prepared_image(args, tile, step);
  if constexpr (kOverlap != 0) {
    // The product takes longer to launch than this kernel to run, and waits for it in turn.
    let_successor_start();
    wait_for_predecessor(tokens.first_addresses() | bits_of(image));
  }
  tokens.request(landed - first_token * 128);
  commit_copies();
  const float global_scale = a_global_scale(args);
  wait_for_copies<0>();
  tokens.convert(landed - first_token * 128, image, global_scale);
}
