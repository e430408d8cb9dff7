#pragma once

#include <gtest/gtest.h>

#include "oracle/compare.h"

namespace gradatim {

// Checks the outputs of a step that changes no input against the interpreter's for the trial.
inline void expect_trial(const oracle::Trial& trial, const std::vector<Tensor>& outputs) {
  oracle::Results results;
  for (const Tensor& output : outputs) results.push_back(oracle::to_array(output));
  results.insert(results.end(), trial.inputs.begin(), trial.inputs.end());
  EXPECT_EQ(oracle::find_mismatch(trial, results), std::nullopt);
}

}  // namespace gradatim
