// The family `mma` for a layer's second product at few tokens. A workgroup takes some columns of one token, with a team
// of warps for each of its slots, and so adds the token's outputs itself: the layer needs no launch for that.
// A team works as a workgroup of mma.hip does. The generator adds kGroupsPerUnit and kTeamBytes, its shared memory.
#include "common/epilogue.hip"
#include "nvidia/mma_steps.hip"
#include "nvidia/overlap.hip"

static_assert(kGrouping == Grouping::moe_down && kTileM == 1 && kSplitK == 1 && kHoldsWholeSlice);
static_assert(kTileN <= kMathThreads && kSumsOffset + kWavesK * kTileN * 4 <= kTeamBytes);

// A sum for each warp along K and each column. The first row then takes the team's weighted outputs.
DEVICE float* sums_of_team(u8* shared) { return reinterpret_cast<float*>(shared + kSumsOffset); }

DEVICE void deposit(u8* shared, int wave_n, int wave_k, const Accumulators (&sums)[kRowGroups], float factor) {
  if (lane_id() % 4 != 0) return;
  float* const own = sums_of_team(shared) + wave_k * kTileN + wave_n * kWarpRows + lane_id() / 2;
  UNROLL for (int group = 0; group < kRowGroups; ++group) {
    own[16 * group] = sums[group][0] * factor;
    own[16 * group + 1] = sums[group][2] * factor;
  }
}

DEVICE u16 output_bits(float value) { return OutputSink::pack({{value}})[0]; }

// One thread's column of a slot's output. It is made early, since its terms are loads.
class SlotOutput {
 public:
  METHOD SlotOutput(const KernelArguments& args, const Tile& tile, u32 slot, int column) {
    const ExpertArguments& experts = experts_of(args);
    const Epilogue epilogue(args, tile, kSumScale);
    place_ = tile.has_row(0) && column < kTileN && tile.has_column(column) ? epilogue.sink.address(0, column) : nullptr;
    alpha_ = epilogue.transform.alpha_at(column);
    bias_ = epilogue.transform.has_bias() ? epilogue.transform.bias_at(column) : -0.0f;
    weight_ = experts.weighs_input ? 1.0f
                                   : value_of_bits(bits_at(experts.slot_weights, experts.slot_weight_dtype, slot),
                                                   experts.slot_weight_dtype);
  }

  // C is written too, as by every variant, so that the tuner can check the product apart from the sum.
  METHOD float store_and_weigh(const float* column_sums) const {
    if (place_ == nullptr) return 0.0f;
    float total = column_sums[0];
    UNROLL for (int part = 1; part < kWavesK; ++part) total += column_sums[part * kTileN];
    const u16 bits = output_bits(total * kSumScale * alpha_ + bias_);
    *reinterpret_cast<u16*>(place_) = bits;
    return weight_ * pair_value<kOutType>(bits, 0);
  }

 private:
  u8* place_;
  float alpha_;
  float bias_;
  float weight_;
};

DEVICE void add_slots(const KernelArguments& args, const Tile& tile, u8* first_team, u32 token, int column) {
  float total = 0.0f;
  UNROLL for (int team = 0; team < kTopK; ++team) total += sums_of_team(first_team + team * kTeamBytes)[column];
  const ExpertArguments& experts = experts_of(args);
  reinterpret_cast<u16*>(experts.y + token * experts.y_row_stride)[tile.n + column] = output_bits(total);
}

extern "C" __global__ void __launch_bounds__(kTopK* kMathThreads, kGroupsPerUnit) fp4jit_multiply(KERNEL_PARAMETERS) {
  const KernelArguments args = KERNEL_ARGUMENTS;
  const u32 team = warp_id() / kMathWarps;
  const u32 warp = warp_id() % kMathWarps;
  const int wave_n = warp / kWavesK;
  const int wave_k = warp % kWavesK;
  const int column = 32 * warp + lane_id();
  u8* const shared = dynamic_shared_memory() + team * kTeamBytes;
  const u32 token = Scheduler::own_token(args);

  before_scheduling(args);
  const Tile tile = Scheduler::tile_of_slot(args, token * kTopK + team);
  const bool has_expert = tile.has_row(0);
  WeightStream stream(args, tile, wave_n * kWarpRows, wave_k, weight_ring(shared, warp));
  if (has_expert) stream.fill();
  const SlotOutput output(args, tile, token * kTopK + team, column);

  before_activations(args);
  const float factor = kHasRowFactors && has_expert ? row_factor(tile, 0) : 1.0f;
  if (has_expert) {
    const HeldRows held = {args, tile, warp, tile.steps};
    held.request(shared);
    wait_for_copies<0>();
    held.convert(shared);
  }
  __syncthreads();
  Accumulators sums[kRowGroups] = {};
  if (has_expert) multiply_held(stream, shared, tile.steps, wave_k, sums);
  after_main_loop();

  deposit(shared, wave_n, wave_k, sums, factor);
  __syncthreads();
  if (column < kTileN) sums_of_team(shared)[column] = output.store_and_weigh(sums_of_team(shared) + column);
  __syncthreads();
  if (team == 0 && column < kTileN && tile.has_column(column)) add_slots(args, tile, shared, token, column);
}
