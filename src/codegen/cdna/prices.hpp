// The constants of rounds_cost.cpp, which tools/bench/fit_cost.cpp fits to tuning runs and writes here.
#pragma once

namespace fp4jit::cdna {

// Cycles in the simulator's timing model, unless they are called a share.
struct Prices {
  // Starting
  double start = 1500;
  double start_wave = 50;
  double gathering = 1000;  // the rows of a sorted first product
  double cold_code = 500;
  double cold_instruction = 4.5;
  double idle_workgroup = 2000;  // holds its place

  // The loop
  double round = 270;                // of tiled, at its barrier
  double issued_alone_share = 0.47;  // of other instructions, not hidden by a lone wave's MFMAs
  double spare_depth_share = 0.12;   // of what is in flight, lost while a wave waits
  double drained_share = 0.76;       // of a latency, where nothing is in flight
  double unhidden_share = 0.1;       // of the time that the faster resource needs
  double memory_share = 1.05;        // of the time at the peak rate
  double swept_latency_share = 1.5;  // what a turn waits, in latencies

  // Fetches, as shares of the bytes that are used
  double half_lines_share = 2;
  double half_lines_in_registers_share = 1.5;
  double scale_lines_share = 0.5;  // of a line for each row and round
  double scale_lines_in_registers_share = 0.2;
  double each_wave_share = 0.3;  // of A, which a further wave along N fetches again

  // Ending. A slot is one pair of fragments.
  double stored_slot = 30;
  double exchanged_slot = 8;
  double activated_slot = 60;
  double requantised_slot = 40;
  double pass = 270;
  double activating = 800;
  double out_of_step = 3;  // an exponent: the larger, the better that starts and ends hide

  // The family slot
  double joining = 800;
  double fp8_chunk = 600;    // is converted
  double given_chunk = 240;  // likewise, to another type
  double copied_chunk = 60;

  // The launches around the product
  double listing = 11000;
  double listed_slot = 1;  // of a token
  double converting = 9100;
  double converting_again = 5500;  // the intermediate, beyond conversion_us()
  double summing = 10300;
};

}  // namespace fp4jit::cdna
