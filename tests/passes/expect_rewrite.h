// Tests of passes: text in, text out.
#pragma once

#include <gtest/gtest.h>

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

}  // namespace gradatim::passes
