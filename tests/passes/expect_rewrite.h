// Tests of passes: text in, text out.
#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/core/device_spec.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {

// Names and origins do not count, nor do the ops that the pass leaves dead.
inline void expect_rewrite(const Pass& pass, std::string_view before, std::string_view expected) {
  const ir::Graph after = pass(ir::parse(before));
  ir::verify(after);
  EXPECT_EQ(ir::print(remove_dead_code(after), {.origins = false}),
            ir::print(ir::parse(expected), {.origins = false}));
}

inline void expect_unchanged(const Pass& pass, std::string_view text) {
  expect_rewrite(pass, text, text);
}

// Runs both graphs in the interpreter. Floating-point inputs lie in [-1, 1], and the others are 0
// or 1. The tolerance is absolute.
inline void expect_same_values(const ir::Graph& before, const ir::Graph& after,
                               double tolerance = 0) {
  std::vector<ir::Array> inputs;
  double count = 0;
  for (const ir::Value input : before.inputs()) {
    ir::Array& x = inputs.emplace_back(ir::Array::of(before.type(input)));
    for (std::int64_t i = 0; i < x.type.numel(); ++i, ++count) {
      const double wave = std::sin(count * count);
      x.set_real(i, is_floating(x.type.dtype) ? wave : static_cast<double>(wave > 0));
    }
  }
  const auto outputs_and_state = [&](const ir::Graph& graph) {
    std::vector<ir::Array> state = inputs;
    std::vector<ir::Array> all = ir::interpret(graph, state);
    all.insert(all.end(), state.begin(), state.end());
    return all;
  };
  const std::vector<ir::Array> expected = outputs_and_state(before);
  const std::vector<ir::Array> found = outputs_and_state(after);
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    ASSERT_EQ(found[i].type, expected[i].type);
    for (std::int64_t j = 0; j < found[i].type.numel(); ++j)
      ASSERT_NEAR(found[i].real(j), expected[i].real(j), tolerance) << "value " << i << " at " << j;
  }
}

inline void expect_same_values(const Pass& pass, std::string_view text, double tolerance = 0) {
  const ir::Graph before = ir::parse(text);
  expect_same_values(before, pass(before), tolerance);
}

}  // namespace gradatim::passes
