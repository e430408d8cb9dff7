#include "passes/memory/barriers.h"

#include "passes/expect_rewrite.h"

namespace gradatim::passes {
namespace {

TEST(Barriers, GuardARunAndWaitForTheOpBeforeIt) {
  expect_rewrite(guard_recomputation, R"(
    graph(%x: f32[8]) {
      %a = exp %x; %b = sin %a
      %g = cos %b @("", backward, "", 0)
      %again = exp %x @("", recompute, "", 0)
      %h = mul %g, %again @("", backward, "", 0)
      %k = mul %h, %x @("", backward, "", 0)
      return %k })",
                 /*expected=*/R"(
    graph(%x: f32[8]) {
      %a = exp %x; %b = sin %a; %g = cos %b
      %y, %after = optimization_barrier %x, %g
      %again = exp %y; %h = mul %after, %again; %k = mul %h, %x
      return %k })");
}

TEST(Barriers, AreNotAddedToACheckpointsOwn) {
  constexpr const char* kGraph = R"(
    graph(%x: f32[8]) {
      %y = optimization_barrier %x @("", backward, "", 0)
      %again = exp %y @("", recompute, "", 0)
      return %again })";
  expect_unchanged(guard_recomputation, kGraph);
}

TEST(Barriers, LeaveAStoreItsInput) {
  expect_unchanged(guard_recomputation, R"(
    graph(%x: f32[8], %y: f32[8]) { store %x, %y @("", recompute, "", 0); return })");
}

}  // namespace
}  // namespace gradatim::passes
