// Converts A once, into the very images that the family `wgmma` fetches. A workgroup takes one step of one row tile.
#include "hopper/wgmma.hip"

extern "C" __global__ void __launch_bounds__(4 * kTileM) fp4jit_prepare(KERNEL_PARAMETERS) {
  __shared__ __align__(128) u8 landed[kPlaneBytes];
  const KernelArguments args = KERNEL_ARGUMENTS;
  const int step = group_x() % kSteps;
  const Tile tile = {static_cast<int>(group_x() / kSteps * kTileM), 0, static_cast<int>(group_y()), 0};
  const EightRows tokens(args, tile, step, thread_id() / 32 * 8);
  if constexpr (kOverlap != 0) {
    wait_for_predecessor(tokens.first_addresses());
    let_successor_start();
  }
  tokens.request(landed);
  commit_copies();
  const float global_scale = global_scale_if_used(args);
  wait_for_copies<0>();
  tokens.convert(landed, prepared_image(args, tile, step), global_scale);
}
