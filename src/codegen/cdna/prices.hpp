// The constants of rounds_cost.cpp, which tools/bench/fit_cost.cpp fits to tuning runs and writes here.
#pragma once

namespace fp4jit::cdna {

// Cycles in the simulator's timing model, unless they are called a share.
struct Prices {
  // Starting
  double start = 946;
  double start_wave = 39.8;
  double gathering = 1500;  // the rows of a sorted first product
  double cold_code = 3772;
  double cold_instruction = 2.16;
  double idle_workgroup = 1808;  // holds its place

  // The loop
  double round = 161;                 // of tiled, at its barrier
  double issued_alone_share = 0.939;  // of other instructions, not hidden by a lone wave's MFMAs
  double spare_depth_share = 0.0441;  // of what is in flight, lost while a wave waits
  double drained_share = 0.991;       // of a latency, where nothing is in flight
  double unhidden_share = 0.313;      // of the time that the faster resource needs
  double memory_share = 0.978;        // of the time at the peak rate
  double swept_latency_share = 1.23;  // what a turn waits, in latencies

  // Fetches, as shares of the bytes that are used
  double half_lines_share = 1.93;
  double half_lines_in_registers_share = 2.5;
  double scale_lines_share = 0.356;  // of a line for each row and round
  double scale_lines_in_registers_share = 0.213;
  double each_wave_share = 0.942;  // of A, which a further wave along N fetches again

  // Ending. A slot is one pair of fragments.
  double stored_slot = 40.7;
  double exchanged_slot = 11.6;
  double activated_slot = 67;
  double requantised_slot = 39.6;
  double pass = 287;
  double activating = 776;
  double out_of_step = 5.37;  // an exponent: the larger, the better that starts and ends hide

  // The family slot
  double joining = 459;
  double fp8_chunk = 1031;   // is converted
  double given_chunk = 158;  // likewise, to another type
  double copied_chunk = 43.5;

  // The launches around the product
  double listing = 9105;
  double listed_slot = 2.64;  // of a token
  double converting = 10481;
  double converting_again = 2227;  // the intermediate, beyond conversion_us()
  double summing = 11430;
};

}  // namespace fp4jit::cdna
