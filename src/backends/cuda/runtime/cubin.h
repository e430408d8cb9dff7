// A repair of the driver's machine code, for a scheduling bug that ptxas 13.0 and 13.2 have.
//
//         CS2R R6, SRZ                    // zeroes R6 and R7, which takes 7 cycles on sm_90
//   @!P5  IMAD.WIDE.U32 R6, R251, 4, RZ   // issued at cycle 2, and takes 3
//         IADD3 R234, P2, R4, R6, RZ      // issued at cycle 5
//
// The hardware does not track these latencies: each instruction says how long its warp stalls.
// ptxas makes the reader wait only for the guarded write, so a thread that skips that write reads
// what R6 held before. Any choice between a value and zero may compile to this sequence.
#pragma once

#include <string>

namespace gradatim::cuda {

// Makes each such CS2R stall until its zeros are written. A longer stall changes only the timing.
// Does nothing unless `cubin` is an ELF file and `capability` is from 80 to 90.
void stall_after_zeroing(std::string& cubin, int capability);

}  // namespace gradatim::cuda
