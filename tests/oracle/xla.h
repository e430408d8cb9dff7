// Running a graph's StableHLO in XLA. That takes Python, so tests/python/test_stablehlo.py starts
// the tests whose names hold "InXla", and serves them. Started in any other way, they are skipped.
#pragma once

#include "oracle/trial.h"

namespace gradatim::oracle {

bool has_xla();

struct XlaRun {
  Results results;
  // Whether every check and index was good.
  bool ok;
};

// XLA's CPU runtime flushes subnormal numbers to zero. Where the interpreter has one and XLA a
// zero, the results have the interpreter's.
XlaRun run_in_xla(const Trial& trial, std::int64_t memory_budget = 0);

}  // namespace gradatim::oracle
