#include <algorithm>
#include <deque>
#include <map>

#include "passes/core/rewriter.h"
#include "passes/sharding/exchanges.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

class Scatterer {
 public:
  Scatterer(const ir::Graph& graph, double prefetch) : graph_(graph), out_(graph) {
    for (const Op& op : graph.ops()) {
      if (op.kind == OpKind::reduce_scatter)
        window_ += prefetch * static_cast<double>(bytes_of(op));
    }
  }

  ir::Graph run() {
    for (const Op& op : graph_.ops()) {
      for (const Value operand : op.operands) require(operand);
      op.kind == OpKind::reduce_scatter ? add(op) : out_.keep(op);
    }
    for (const Value output : graph_.outputs()) require(output);
    return out_.finish();
  }

 private:
  struct Bucket {
    std::vector<const Op*> members;
    std::int64_t bytes = 0;
    Value sent = ir::kNoValue;
    Value received = ir::kNoValue;
  };

  std::int64_t bytes_of(const Op& op) const { return graph_.type(op.operands[0]).bytes(); }

  void add(const Op& op) {
    if (bytes_of(op) >= kSmallBytes) return start({{&op}, bytes_of(op)});
    Bucket& open = open_[graph_.type(op.result()).dtype];
    if (open.bytes + bytes_of(op) > kBucketBytes) start(std::exchange(open, {}));
    open.members.push_back(&op);
    open.bytes += bytes_of(op);
  }

  void require(Value value) {
    if (out_[value] != ir::kNoValue) return;
    Bucket& open = open_[graph_.type(value).dtype];
    if (std::ranges::count(open.members, graph_.producer(value)) > 0)
      start(std::exchange(open, {}));
    while (out_[value] == ir::kNoValue) finish_oldest();
  }

  void start(Bucket bucket) {
    const Op& last = *bucket.members.back();
    const std::int64_t ranks = last.attributes.integer("ranks");
    Builder builder(out_.graph(), last.origin);
    std::vector<Value> columns;
    for (const Op* member : bucket.members) {
      const std::int64_t share = graph_.type(member->result()).numel();
      const Value term = member->operands[0];
      const Value row = builder.reshape(out_[term], {graph_.type(term).numel()});
      columns.push_back(builder.reshape(builder.pad(row, ranks * share), {ranks, share}));
    }
    bucket.sent =
        columns.size() == 1 ? columns[0] : builder.add(OpKind::concat, columns, {{"axis", 1}});
    bucket.received = builder.add(OpKind::exchange, {bucket.sent}, last.attributes);
    bytes_in_flight_ += bucket.bytes;
    in_flight_.push_back(std::move(bucket));
    // The newest may exceed the window, or a large tensor would never travel in the background.
    const std::int64_t newest = window_ > 0 ? in_flight_.back().bytes : 0;
    while (static_cast<double>(bytes_in_flight_ - newest) > window_) finish_oldest();
  }

  void finish_oldest() {
    const Bucket& bucket = in_flight_.front();
    Builder builder(out_.graph(), bucket.members.back()->origin);
    const Value sums = builder.sum_away(builder.add(OpKind::wait, {bucket.received, bucket.sent}));
    std::int64_t start = 0;
    for (const Op* member : bucket.members) {
      const std::int64_t share = graph_.type(member->result()).numel();
      out_.bind(member->result(), builder.slice(sums, start, share));
      start += share;
    }
    bytes_in_flight_ -= bucket.bytes;
    in_flight_.pop_front();
  }

  const ir::Graph& graph_;
  Rewriter out_;
  double window_ = 0;
  std::map<DType, Bucket> open_;
  std::deque<Bucket> in_flight_;
  std::int64_t bytes_in_flight_ = 0;
};

}  // namespace

ir::Graph place_scatters(const ir::Graph& graph, double prefetch) {
  return Scatterer(graph, prefetch).run();
}

}  // namespace gradatim::passes
