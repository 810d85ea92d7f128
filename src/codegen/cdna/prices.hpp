// The constants of rounds_cost.cpp, which tools/bench/fit_cost.cpp fits to tuning runs and writes here.
#pragma once

namespace fp4jit::cdna {

// Cycles in the simulator's timing model, unless they are called a share.
struct Prices {
  // Starting
  double start = 254;
  double wave = 129;        // of its SIMD
  double gathering = 3500;  // the rows of a sorted first product
  double cold_code = 4985;
  double cold_instruction = 1.6;
  double idle_workgroup = 2520;  // holds its place

  // The loop
  double round = 178;                  // of tiled, at its barrier
  double issued_alone_share = 0.804;   // of other instructions, not hidden by a lone wave's MFMAs
  double spare_depth_share = 0.00942;  // of what is in flight, lost while a wave waits
  double drained_share = 1.07;         // of a latency, where nothing is in flight
  double unhidden_share = 0.341;       // of the time that the faster resource needs
  double memory_share = 0.928;         // of the time at the peak rate
  double swept_latency_share = 1.65;   // what a turn waits, in latencies

  // Fetches beyond the bytes that are used
  double kept_lines = 1474;  // that may be touched between two uses of one
  double kept_lines_in_registers = 562;
  double half_lines_share = 1.17;  // of those that the L1 cannot keep
  double scale_lines_share = 3.95;
  double each_wave_share = 0.949;  // of A, which a further wave along N fetches again

  // Ending. A slot is one pair of fragments.
  double stored_slot = 75.6;
  double exchanged_slot = 23.4;
  double activated_slot = 144;
  double requantised_slot = 41.4;
  double pass = 180;
  double activating = 516;
  double out_of_step = 16.5;  // an exponent: the larger, the better that starts and ends hide

  // The family slot
  double joining = 148;
  double fp8_chunk = 659;     // is converted
  double given_chunk = 91.8;  // likewise, to another type
  double copied_chunk = 23.8;

  // The launches around the product
  double listing = 9610;
  double listed_slot = 2.71;  // of a token
  double converting = 10100;
  double converting_again = 2289;  // the intermediate, beyond conversion_us()
  double summing = 10047;
};

}  // namespace fp4jit::cdna
