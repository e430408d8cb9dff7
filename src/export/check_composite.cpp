#include "export/check_composite.h"

#include <gradatim/accuracy.h>
#include <gradatim/ops.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/attention.h"
#include "tensor/capture.h"
#include "tensor/grouped_products.h"
#include "tensor/region.h"
#include "tensor/resampling.h"
#include "tensor/window.h"

namespace gradatim::gstep {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;
using Types = std::vector<ir::Type>;

const Tensor& operand(const Tensors& operands, std::size_t i) {
  if (i >= operands.size()) fail("it has too few operands");
  return operands[i];
}

Extents extents(const ir::Attributes& attributes, std::string_view name) {
  const ir::Integers& list = attributes.integers(name);
  if (list.size() != 2) fail("its {} must be a height and a width", name);
  return {list[0], list[1]};
}

Tensor record_attention(const Tensors& x, const ir::Attributes& a) {
  const ir::Attention settings = ir::Attention::of(a);
  AttentionOptions options{
      .causal = settings.causal, .dropout = settings.dropout, .scale = settings.scale};
  if (settings.masked) options.mask = operand(x, ir::Attention::kMaskOperand);
  if (settings.window != 0) options.window = settings.window;
  if (settings.packed) {
    // Without the axes that `attention` adds.
    const Tensor& documents = operand(x, settings.documents_operand());
    options.documents = make_leaf({documents.dtype(), {documents.size(0), documents.size(-1)}});
  }
  const auto input = [&](std::size_t i) {
    return make_leaf({settings.half.value_or(operand(x, i).dtype()), operand(x, i).shape()});
  };
  return attention(input(0), input(1), input(2), options);
}

Tensor record_loss(const Tensors& x, const ir::Attributes& a) {
  return linear_cross_entropy(operand(x, 0), operand(x, 1), operand(x, 2),
                              {a.text("reduction") == "mean" ? Reduction::mean : Reduction::sum,
                               a.integer("ignore_index")});
}

Tensor record_score(const Tensors& x, const ir::Attributes& a) {
  return linear_score(operand(x, 0), operand(x, 1), operand(x, 2), a.integer("ignore_index")).loss;
}

Tensor record_convolution(const Tensors& x, const ir::Attributes& a) {
  const Tensor& weight = operand(x, 1);
  if (extents(a, "window").list != Shape{weight.size(2), weight.size(3)})
    fail("its window is not that of its weight");
  return conv2d(
      operand(x, 0), operand(x, 1), {},
      {extents(a, "stride"), extents(a, "padding"), extents(a, "dilation"), a.integer("groups")});
}

template <auto Pool>
Tensor record_pool(const Tensors& x, const ir::Attributes& a) {
  return Pool(operand(x, 0), extents(a, "window"), {extents(a, "stride"), extents(a, "padding")});
}

Tensor record_resampling(const Tensors& x, const ir::Attributes& a) {
  const Tensor& weights = operand(x, 2);
  const std::int64_t axis = a.integer("axis");
  if (axis < kFirstSpatialAxis || axis >= x[0].rank() || !is_floating(x[0].dtype()) ||
      weights.dtype() != x[0].dtype() || weights.rank() != 2 || type_of(x[1]) != type_of(weights)) {
    fail("its operands are not an image and the taps for one of its spatial axes");
  }
  return resample(x[0], x[1], weights, axis);
}

// The body's own ops reject operands whose dtypes or widths do not fit.
Tensor record_grouped(const Tensors& x, const ir::Attributes& a) {
  const Tensor& offsets = operand(x, 2);
  const bool splits_rows = a.text("name") == ir::kGroupedRows;
  if (x[0].rank() != 2 || x[1].rank() != (splits_rows ? 3 : 2) || offsets.rank() != 1 ||
      offsets.dtype() != DType::i64 || !is_floating(x[0].dtype()) ||
      x[1].size(0) != (splits_rows ? offsets : x[0]).size(0)) {
    fail("its operands are not two matrices and the offsets of their groups");
  }
  return grouped_product(a.text("name"), x[0], x[1], offsets);
}

using Record = Tensor (*)(const Tensors& operands, const ir::Attributes& attributes);

// The composites that passes/composites/composites.cpp knows by name. It knows their gradients too.
const std::map<std::string_view, Record> kTuned = {
    {"attention", record_attention},       {"linear_cross_entropy", record_loss},
    {"convolution", record_convolution},   {"max_pool", record_pool<max_pool2d>},
    {"avg_pool", record_pool<avg_pool2d>}, {ir::kGroupedRows, record_grouped},
    {ir::kGroupedDepth, record_grouped},   {"linear_cross_entropy_score", record_score},
    {"resample", record_resampling},
};

struct Head {
  ir::Attributes attributes;
  Types operands;
  Types results;

  static Head of(const ir::Graph& graph, const ir::Op& op) {
    Head head{op.attributes};
    for (const ir::Value value : op.operands) head.operands.push_back(graph.type(value));
    for (const ir::Value value : op.results) head.results.push_back(graph.type(value));
    return head;
  }

  bool matches(const Head& other) const {
    Hasher mine;
    Hasher theirs;
    attributes.hash_into(mine);
    other.attributes.hash_into(theirs);
    return mine.finish() == theirs.finish() && operands == other.operands &&
           results == other.results;
  }
};

Head recorded_head(Record record, const Types& types, const ir::Attributes& attributes) {
  // Apart from the caller's recording, and in a region so that dropout draws no key of the
  // thread's.
  const ContextGuard guard(Context{});
  const Region region("a composite");
  context().op = "composite";
  Tensors operands;
  for (const ir::Type& type : types) operands.push_back(make_leaf(type));
  const Tensor result = record(operands, attributes);
  const ir::Graph graph = capture(operands, {result});
  return Head::of(graph, *std::ranges::find(graph.ops(), ir::OpKind::composite, &ir::Op::kind));
}

// A true body has an op for each position in the window. Recording one for a short body that claims
// a vast window would take a time out of all proportion to the file.
void check_window(const Head& head, const ir::Graph& body) {
  if (head.attributes.find("window") == nullptr) return;
  const Extents window = extents(head.attributes, "window");
  check_shape(window.list);
  if (numel(window.list) > std::ssize(body.ops()) + 1) fail("its body is too short for its window");
}

// The attributes, operands and results that autodiff/regions.h gives a gradient.
Head gradient_head(const Head& forward, const ir::Integers& wanted) {
  if (wanted.size() != forward.operands.size())
    fail("`wanted` must have an entry for each operand");
  Head head{forward.attributes, forward.operands};
  head.operands.push_back(forward.results.front());
  head.attributes.set("name", forward.attributes.text("name") + "_grad");
  head.attributes.set("wanted", wanted);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == 0) continue;
    if (!is_floating(forward.operands[i].dtype)) fail("operand {} has no gradient", i);
    head.results.push_back(forward.operands[i]);
  }
  if (head.results.empty()) fail("it wants no gradient");
  return head;
}

}  // namespace

void check_composite(const ir::Graph& graph, const ir::Op& op) {
  constexpr std::string_view kSuffix = "_grad";
  std::string_view name = op.attributes.text("name");
  const bool is_gradient = name.ends_with(kSuffix);
  if (is_gradient) name.remove_suffix(kSuffix.size());
  const auto tuned = kTuned.find(name);
  if (tuned == kTuned.end()) return;

  const Head actual = Head::of(graph, op);
  check_window(actual, op.body->graph);
  Head expected = recorded_head(tuned->second, actual.operands, actual.attributes);
  if (is_gradient) expected = gradient_head(expected, actual.attributes.integers("wanted"));
  if (!actual.matches(expected)) fail("its settings, operands and results do not fit one another");
}

}  // namespace gradatim::gstep
