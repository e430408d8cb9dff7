#include "passes/memory/split.h"

#include <gmock/gmock.h>

#include <random>

#include "ir/text.h"

namespace gradatim::passes {
namespace {

using ir::Value;
using testing::ElementsAre;

TEST(Split, SavesProductsAndDrawsMasksAgain) {
  const ir::Graph graph = ir::parse(R"(graph(%x: f32[8,8], %key: i64[]) {
    %2 = contract[spec="mk,kn->mn"] %x, %x
    %3 = random[dtype=f32, shape=[8,8]] %key
    %4 = lt %3, %x
    %5 = exp %2
    %6 = tanh %5
    return %6 })");
  EXPECT_THAT(split(graph, std::vector{4, 5, 6}, usual_prices(graph)), ElementsAre(0, 1, 5));
}

// What saving `chosen` costs and leaves to compute again, or nothing if it is not enough.
std::optional<std::pair<std::int64_t, int>> outcome(const ir::Graph& graph,
                                                    const std::vector<Value>& needed,
                                                    const std::vector<Price>& prices,
                                                    unsigned chosen) {
  std::vector<bool> is_needed(graph.value_count());
  for (const Value value : needed) is_needed[value] = true;
  std::pair<std::int64_t, int> result;
  for (Value value = graph.value_count() - 1; value >= 0; --value) {
    const bool is_saved = (chosen >> value & 1) != 0;
    if (is_saved ? !prices[value].bytes : is_needed[value] && !prices[value].recomputable)
      return {};
    if (is_saved) result.first += *prices[value].bytes;
    if (is_saved || !is_needed[value]) continue;
    ++result.second;
    for (const Value operand : graph.producer(value)->operands) is_needed[operand] = true;
  }
  return result;
}

TEST(Split, EqualsBruteForce) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 dice(seed);
    ir::Graph graph;
    std::vector<Price> prices;
    std::vector<Value> needed;
    const auto below = [&](int count) { return static_cast<int>(dice() % count); };
    for (Value value = 0; value < 10; ++value) {
      if (value < 2) {
        graph.add_input({});
      } else {
        graph.add({ir::OpKind::add, {below(value), below(value)}});
      }
      Price& price = prices.emplace_back(Price{below(9), value >= 2 && below(5) > 0});
      if (price.recomputable && below(6) == 0) price.bytes.reset();
      if (below(3) == 0) needed.push_back(value);
    }

    std::optional<std::pair<std::int64_t, int>> best;
    for (unsigned chosen = 0; chosen < 1024; ++chosen) {
      const auto found = outcome(graph, needed, prices, chosen);
      if (found && (!best || found < best)) best = found;
    }
    unsigned chosen = 0;
    for (const Value value : split(graph, needed, prices)) chosen |= 1U << value;
    EXPECT_EQ(outcome(graph, needed, prices, chosen), best) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gradatim::passes
