// The interpreter with rounding errors added on purpose, as in Monte Carlo arithmetic.
#pragma once

#include "oracle/dice.h"
#include "oracle/trial.h"

namespace gradatim::oracle {

// Runs `trial`, and moves each floating-point result that a compiler may round differently by up
// to `ulps` units in its last place. What op.h defines to the bit stays as it is.
Results run_with_noise(const Trial& trial, double ulps, Dice& dice);
// The same, but a difference whose sign the noise has changed stops at 0. Rounding can land there,
// and random errors almost never do.
Results run_with_cancellation(const Trial& trial, double ulps, Dice& dice);
// With no errors, but as cuDNN may compute a convolution's gradient for its image: a weight that is
// not finite also gives NaN at the pixels that it never met, where it is multiplied by a zero.
Results run_with_cudnn_zeros(const Trial& trial);

// The gap between numbers of an f32's or f64's precision at `magnitude`, to within a factor of two.
double spacing(DType dtype, double magnitude);

}  // namespace gradatim::oracle
