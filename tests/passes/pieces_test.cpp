#include "passes/simplify/pieces.h"

#include <gradatim/gradatim.h>

#include <random>

#include "passes/expect_rewrite.h"
#include "tensor/capture.h"
#include "tensor/node.h"

namespace gradatim::passes {
namespace {

ir::Graph join_all_pieces(const ir::Graph& graph) {
  return remove_dead_code(join_pieces(graph, /*long_chain=*/0));
}

Tensor with_range(const Tensor& x, int axis, std::int64_t start, const Tensor& part) {
  const Tensor after = slice(x, axis, start + part.size(axis), x.size(axis));
  return concat({slice(x, axis, 0, start), part, after}, axis);
}

// The loop's result, and its gradient.
ir::Graph graph_of(const Shape& shape, const std::function<Tensor(const Tensor&)>& loop) {
  const Tensor x = detail::make_leaf({DType::f64, shape});
  const Tensor out = loop(x);
  std::vector inputs{x};
  return capture(inputs, {out, grad(sum(square(out)) + sum(sin(x)), x)});
}

TEST(JoinPieces, KeepsTheValuesOfRandomReadsAndWrites) {
  constexpr int kExtent = 6;
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 engine(seed);
    const auto pick = [&](int count) { return static_cast<int>(engine() % count); };
    const ir::Graph graph = graph_of({kExtent, kExtent}, [&](const Tensor& x) {
      Tensor out = pick(2) == 0 ? zeros_like(x) : x;
      for (int step = 0; step < 12; ++step) {
        const int axis = pick(5) == 0 ? 1 : 0;
        const int size = 1 + pick(4);
        const int from = pick(kExtent - size + 1);
        const int to = pick(kExtent - size + 1);
        const int view = pick(6);
        if (view == 0) out = transpose(out);
        if (view == 1) out = reshape(unsqueeze(out, 0), x.shape());
        Tensor part = slice(pick(2) == 0 ? x : out, axis, from, from + size);
        if (pick(2) == 0) part = sin(part);
        if (pick(3) == 0) part = part + slice(out, axis, to, to + size);
        out = with_range(out, axis, to, part);
        if (view == 0) out = transpose(out);
      }
      return out;
    });
    expect_same_values(graph, join_all_pieces(graph), 1e-9);
  }
}

TEST(JoinPieces, LeavesWorkLinearInTheLengthOfALoop) {
  const auto elements_written = [](std::int64_t length, bool transposes) {
    const ir::Graph graph = join_all_pieces(graph_of({length, 1}, [&](const Tensor& x) {
      const auto view = [&](const Tensor& y) { return transposes ? transpose(y) : y; };
      const int axis = transposes ? 1 : 0;
      Tensor out = zeros_like(x);
      for (std::int64_t t = 1; t < length; ++t) {
        const Tensor window = sum(slice(view(x), axis, t - 1, t + 1), axis, /*keep_dims=*/true);
        const Tensor h = tanh(slice(view(out), axis, t - 1, t) + window);
        out = view(with_range(view(out), axis, t, slice(view(out), axis, t, t + 1) + h));
      }
      return out;
    }));
    std::int64_t total = 0;
    for (const ir::Op& op : graph.ops()) {
      if (info(op.kind).op_class != ir::OpClass::view) total += graph.type(op.result()).numel();
    }
    return total;
  };
  for (const bool transposes : {false, true})
    EXPECT_LT(elements_written(200, transposes), 11 * elements_written(20, transposes));
}

}  // namespace
}  // namespace gradatim::passes
