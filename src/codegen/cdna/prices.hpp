// The constants of rounds_cost.cpp, which tools/bench/fit_cost.cpp fits to tuning runs and writes here.
#pragma once

namespace fp4jit::cdna {

// Cycles in the simulator's timing model, unless they are called a share.
struct Prices {
  // Starting
  double start = 332;
  double wave = 143;        // of its SIMD
  double gathering = 3205;  // the rows of a sorted first product
  double cold_code = 4754;
  double cold_instruction = 1.71;
  double idle_workgroup = 2279;  // holds its place

  // The loop
  double round = 186;                 // of tiled, at its barrier
  double issued_alone_share = 0.81;   // of other instructions, not hidden by a lone wave's MFMAs
  double spare_depth_share = 0.0124;  // of what is in flight, lost while a wave waits
  double drained_share = 1.13;        // of a latency, where nothing is in flight
  double unhidden_share = 0.345;      // of the time that the faster resource needs
  double memory_share = 0.955;        // of the time at the peak rate
  double swept_latency_share = 1.6;   // what a turn waits, in latencies

  // Fetches beyond the bytes that are used
  double kept_lines = 936;  // that may be touched between two uses of one
  double kept_lines_in_registers = 543;
  double half_lines_share = 1.41;  // of those that the L1 cannot keep
  double scale_lines_share = 4.04;
  double each_wave_share = 0.942;  // of A, which a further wave along N fetches again

  // Ending. A slot is one pair of fragments.
  double stored_slot = 67.9;
  double exchanged_slot = 17.5;
  double activated_slot = 95;
  double requantised_slot = 40.5;
  double pass = 201;
  double activating = 594;
  double out_of_step = 10.6;  // an exponent: the larger, the better that starts and ends hide

  // The family slot
  double joining = 199;
  double fp8_chunk = 684;    // is converted
  double given_chunk = 109;  // likewise, to another type
  double copied_chunk = 26.6;

  // The launches around the product
  double listing = 9687;
  double listed_slot = 3.02;  // of a token
  double converting = 10159;
  double converting_again = 1979;  // the intermediate, beyond conversion_us()
  double summing = 10264;
};

}  // namespace fp4jit::cdna
