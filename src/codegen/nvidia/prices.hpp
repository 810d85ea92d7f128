// The cost model's constants, which tools/bench/fit_cost.cpp fits to tuning runs and writes here.
#pragma once

namespace fp4jit::nvidia {

// Nanoseconds on an H100, unless they are called a share. A fragment is one step of 16 weight rows, or their sums for 8
// tokens. A job is one step of 8 tokens.
struct Prices {
  // Launching
  double launch = 1553;
  double no_overlap = 933;
  double late_overlap = 189;
  double cramped_overlap = 62.5;  // where an early successor finds too little room
  double round = 1687;
  double next_tile = 807;  // of a workgroup that takes many
  double warp = 0.515;
  double ring_kilobyte = 11.2;  // deep rings start slowly, and take the cache that scales would hit
  double image_ring_kilobyte = 0.184;
  double tma_start = 123;
  double feeder_start = 94.7;
  double crowded_start = 29.9;  // where an early successor finds room on only some multiprocessors

  // The step that prepares A
  double prepare = 1201;
  double prepare_job = 0.71;
  double crowded_job = 0.731;
  double worst_crowding = 2027;
  double late_prepare = 176;

  // Memory
  double memory_latency = 632;
  double image_latency = 511;
  double first_image_kilobyte = 0.879;
  double memory_share = 1.02;      // of the time that the weights take at the card's best rate
  double output_share = 1.97;      // likewise for C
  double unit_kilobyte = 21.8;     // of weights, through one multiprocessor
  double cached_kilobyte = 0.349;  // of activations, likewise
  double chip_kilobyte = 0.0566;   // of both, from the cache
  double evicted_share = 0.752;    // of A's reads under stream-K, where A overflows the cache

  // Instructions, on one scheduler
  double widen = 75.7;       // a fragment
  double regroup = 34.4;     // more for each, beside TMA
  double widen_sm90 = 62.3;  // a fragment in the layout sm90-v1
  double nvfp4_scales = 9.9;
  double nvfp4_scales_sm90 = 0.653;
  double fp16_sm90 = 30;
  double warp_turn = 13.3;  // a step's overhead
  double ring_turn = 2.05;
  double mma_tokens = 16.7;     // a fragment by 8 tokens
  double mma_load = 11.3;       // a step by 8 tokens
  double wgmma_issue = 32;      // a fragment
  double wgmma_overlap = 7.62;  // what a fragment by 8 tokens keeps from other instructions
  double wgmma_tokens = 18.7;
  double lone_wgmma_share = 0.115;  // more, where a scheduler has no second warp to fill the gaps
  double four_warps_share = 0.05;   // more, where four warps of a scheduler take turns with tall tiles
  double two_groups_share = 0.03;   // more, where a warp widens two fragments for each step of a tall tile
  double throttled_share = 0.179;   // more, where the whole chip multiplies for long
  double stalls = 0.772;            // the share by which a lone warp takes longer than its instructions
  double wgmma_stalls = 0.806;
  double landed_job = 23.3;
  double copy_job = 62;
  double convert_job = 57.9;
  double unpack_job = 82.5;
  double feeder_job = 245;
  double reload = 880;

  // The family wgmma8, on one scheduler. A fit to problems that it can serve changes only these.
  double fp8_widen = 75;  // a fragment
  double fp8_widen_sm90 = 71.9;
  double fp8_span = 10.8;  // for each move of the sums to fp32
  double fp8_part = 4.92;
  double fp8_part_wait = 24.9;
  double fp8_promotion = 1.25;  // a fragment by 8 tokens
  double fp8_ports = 6.52;      // what its multiplies keep from other instructions
  double fp8_stalls = 0.662;
  double fp8_turn_stalls = 0.574;
  double fp8_shallow_share = 0.0106;  // more, where fewer than two spans of weights are in flight
  double fp8_listed_share = 1.03;     // of a dense product's instructions, in a grouped one
  double fp8_start = 65;              // for each step of the first span
  double fp8_tile = 74.9;
  double fp8_stored_fragment = 3.41;
  double fp8_listed_fragment = 0.615;  // likewise in a grouped product
  double fp8_storers_share = 0.552;    // of those
  double fp8_tokens = 9.4;
  double fp8_throttled_share = 0.149;
  double ahead_start = 667;
  double ahead_share = 1.03;  // of the time that widening's bytes take at the card's best rate
  double ahead_tokens = 10.2;
  double ahead_step = 32;  // for each part
  double ahead_stored_fragment = 4.68;
  double ahead_storers_share = 0.313;  // of those

  // What multicast saves of a main loop. Among two it is power, so it shows only where the whole chip works for long.
  double pair_share = 0.03;  // for tiles of 128 columns
  double ahead_pair_share = 0.06;
  double quartet_share = 0.03;
  double multicast_start = 200;  // what it costs, while the neighbours wait for each other

  // Adding sums, and storing them
  double cluster = 17.7;
  double cluster_rank = 1.58;
  double hand_off = 2600;
  double room = 365;
  double stored_fragment = 0.453;
  double exchanged_fragment = 3.3;
  double sum_fragment = 3.43;
  double sent_fragment = 14.4;
  double handed_fragment = 8;
  double shared_tile = 2577;
  double shared_fragment = 26;
  double late_sharer = 223;  // where more than two workgroups share a tile
  double late_fragment = 0.855;

  // Grouped products. They take the prices above as they are, and a fit to them changes only these.
  double listing = 1320;
  double listed_slot = 1.39;
  double summing = 2112;
  double teams = 700;     // in place of that
  double team_warp = 30;  // of a workgroup, all of which wait for the slowest
  double team_round = 1000;
  double summed_share = 0.273;  // of the time that the sum's bytes take at the card's best rate
  double expert_weights_share = 1.04;
  double reread_weights_share = 0.108;  // for an expert's further tiles
  double expert_input_share = 0.761;
  double expert_output_share = 0.662;
  double starving_kilobytes = 1.2;  // over those in flight on a multiprocessor, the share by which memory is slower
  double flooding_share = 0.0709;   // more, for each 100 of them
  double expert_unit_share = 1.02;  // of the time that one multiprocessor takes to load its operands
  double mma_issue_share = 1.07;
  double wgmma_issue_share = 0.997;
  double multiply_share = 0.822;
  double few_warps_share = 0.128;  // more, over the warps of a scheduler
  double image_energy = 5.69;      // a kilobyte of activations, which a chip at its power limit pays for in time
  double widening_energy = 1.59;   // likewise for a fragment of weights
  double finishing_share = 2.26;
  double converting_share = 0.621;
  double feeding_share = 1.75;
  double stored_rows = 13.5;  // a fragment of 8 tokens that exist
  double staged_rows = 15.7;  // more, where shared memory applies the activation
  double listed_warp = 3.93;  // starts a tile
  double listed_group = 8.08;
  double idle_group = 82.3;
  double tile_latency = 572;
  double next_tile_latency = 1324;
  double step_latency = 266;
  double images_share = 0.848;  // of the waits of a dense product
  double exposed_tile = 1.25;   // of a tile's latency, over the workgroups that hide each other's
  double exposed_next_tile = 0.15;
  double exposed_step = 0.0779;
  double part_choice = 2;        // for each fragment of weights and each part that a tile could leave out
  double storers_share = 1.05;   // of stored_rows
  double prefetch_share = 1.02;  // of next_tile_latency

  double last_round_share = 0.0623;  // of a round, for which the chip is part empty
  double late_overlap_listed = 112;
  double no_overlap_listed = 847;
};

}  // namespace fp4jit::nvidia
