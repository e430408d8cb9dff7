#include <algorithm>
#include <map>

#include "passes/core/rewriter.h"
#include "passes/sharding/exchanges.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool is_view(const Op& op) { return info(op.kind).op_class == ir::OpClass::view; }

// Shards that travel in one exchange. Times are positions among the graph's ops.
struct Bucket {
  std::vector<Value> parts;
  std::int64_t bytes = 0;
  int start = 0;
  int wait = 0;
  ir::Origin origin;
  Value sent = ir::kNoValue;
  Value received = ir::kNoValue;
};

class Gatherer {
 public:
  explicit Gatherer(const ir::Graph& graph)
      : graph_(graph), out_(graph), part_of_(graph.value_count(), ir::kNoValue) {
    // The forward and backward passes each round a weight, and get the same part.
    std::map<Value, Value> roundings;
    for (const Op& op : graph.ops()) {
      if (op.kind == OpKind::all_gather) {
        ranks_ = op.attributes.integer("ranks");
        Value part = behind_barriers(op.operands[0]);
        if (const Value stored = source_of(part); stored != part)
          part = roundings.try_emplace(stored, part).first->second;
        part_of_[op.result()] = part;
      } else if (is_view(op)) {
        part_of_[op.result()] = part_of_[op.operands[0]];
      }
    }
  }

  ir::Graph run(double prefetch, bool again) {
    fill_buckets(find_needs(again));
    choose_starts(prefetch);
    std::multimap<int, Bucket*> starts;
    for (Bucket& bucket : buckets_) starts.emplace(bucket.start, &bucket);
    auto next_start = starts.begin();
    auto next_wait = buckets_.begin();
    for (int time = 0; time <= end(); ++time) {
      for (; next_start != starts.end() && next_start->first == time; ++next_start)
        start(*next_start->second);
      for (; next_wait != buckets_.end() && next_wait->wait == time; ++next_wait)
        finish(*next_wait);
      for (const Value value : read_at(time)) view_latest(value);
      if (time < end() && !is_gathered(graph_.ops()[time])) out_.keep(graph_.ops()[time]);
    }
    return out_.finish();
  }

 private:
  // The time by which a part must have been gathered.
  using Need = std::pair<int, Value>;

  int end() const { return static_cast<int>(graph_.ops().size()); }
  std::int64_t bytes_of(Value part) const { return ranks_ * graph_.type(part).bytes(); }
  bool is_gathered(const Op& op) const {
    return op.results.size() == 1 && part_of_[op.result()] != ir::kNoValue;
  }

  // Barriers are only there to stop CSE, which is over. One would only keep a gather from starting
  // early.
  Value behind_barriers(Value value) const {
    for (const Op* op = graph_.producer(value);
         op != nullptr && op->kind == OpKind::optimization_barrier; op = graph_.producer(value)) {
      value = op->operands[value - op->results.front()];
    }
    return value;
  }

  // The input that `part` is the bf16 form of, or else itself. Such a part is made as it is sent,
  // and so can start as early as the input could.
  Value source_of(Value part) const {
    const Op* op = graph_.producer(part);
    if (op == nullptr || op->kind != OpKind::convert || graph_.type(part).dtype != DType::bf16)
      return part;
    const Value source = behind_barriers(op->operands[0]);
    return graph_.producer(source) == nullptr ? source : part;
  }

  int made_at(Value part) const { return graph_.position(source_of(part)); }

  // The gathered values, and views of them, that are really read at this time.
  std::vector<Value> read_at(int time) const {
    if (time < end() && is_view(graph_.ops()[time])) return {};
    std::vector<Value> read =
        time < end() ? graph_.ops()[time].operands : ir::Values(graph_.outputs());
    std::erase_if(read, [&](Value value) { return part_of_[value] == ir::kNoValue; });
    return read;
  }

  // The second gather of a part follows the gap in which the most bytes of other parts are read.
  // So a tied embedding is gathered for the look-up and for the loss, and no part more than twice.
  std::vector<Need> find_needs(bool again) const {
    struct Reads {
      std::int64_t bytes_by_latest;
      std::int64_t widest_gap = 0;
      int after_gap = 0;
    };
    std::map<Value, Reads> reads;
    std::vector<Need> needs;
    std::int64_t bytes = 0;
    for (int time = 0; time <= end(); ++time) {
      for (const Value value : read_at(time)) {
        const Value part = part_of_[value];
        const auto [entry, is_first] = reads.try_emplace(part, Reads{bytes});
        if (is_first) needs.emplace_back(time, part);
        if (made_at(part) >= 0) continue;
        Reads& own = entry->second;
        if (bytes - own.bytes_by_latest > own.widest_gap)
          own = {0, bytes - own.bytes_by_latest, time};
        own.bytes_by_latest = bytes += bytes_of(part);
      }
    }
    for (const auto& [part, own] : reads) {
      if (again && own.widest_gap > 0) needs.emplace_back(own.after_gap, part);
    }
    std::ranges::sort(needs);
    return needs;
  }

  void fill_buckets(const std::vector<Need>& needs) {
    std::map<DType, std::size_t> open;
    for (const auto& [time, part] : needs) {
      const DType dtype = graph_.type(part).dtype;
      const bool is_small = bytes_of(part) < kSmallBytes;
      Bucket* bucket = is_small && open.contains(dtype) ? &buckets_[open[dtype]] : nullptr;
      if (bucket == nullptr || bucket->bytes + bytes_of(part) > kBucketBytes ||
          made_at(part) >= bucket->wait || std::ranges::count(bucket->parts, part) > 0) {
        if (is_small) open[dtype] = buckets_.size();
        bucket = &buckets_.emplace_back(
            Bucket{.wait = time, .origin = graph_.ops()[std::min(time, end() - 1)].origin});
      }
      bucket->parts.push_back(part);
      bucket->bytes += bytes_of(part);
    }
  }

  // A bucket starts when an earlier one is waited for, with a window of bytes between them.
  void choose_starts(double prefetch) {
    double window = 0;
    for (const Bucket& bucket : buckets_) window += prefetch * static_cast<double>(bucket.bytes);
    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      std::size_t first = i;
      for (double between = 0; first > 0 && between < window;)
        between += static_cast<double>(buckets_[--first].bytes);
      Bucket& bucket = buckets_[i];
      bucket.start = buckets_[first].wait;
      for (const Value part : bucket.parts)
        bucket.start = std::max(bucket.start, made_at(part) + 1);
    }
  }

  void start(Bucket& bucket) {
    Builder builder(out_.graph(), bucket.origin);
    std::vector<Value> rows;
    for (const Value part : bucket.parts) {
      Value sent = out_[source_of(part)];
      if (source_of(part) != part)
        sent = builder.add(OpKind::convert, {sent}, {{"dtype", DType::bf16}});
      rows.push_back(builder.reshape(sent, {graph_.type(part).numel()}));
    }
    bucket.sent = rows.size() == 1 ? rows[0] : builder.add(OpKind::concat, rows, {{"axis", 0}});
    bucket.received = builder.add(OpKind::exchange, {bucket.sent}, {{"ranks", ranks_}});
  }

  void finish(const Bucket& bucket) {
    Builder builder(out_.graph(), bucket.origin);
    const Value all = builder.add(OpKind::wait, {bucket.received, bucket.sent});
    std::int64_t start = 0;
    for (const Value part : bucket.parts) {
      const ir::Type& type = graph_.type(part);
      latest_[part] = builder.reshape(builder.slice(all, start, type.numel(), /*axis=*/1),
                                      stacked(type, ranks_).shape);
      start += type.numel();
    }
  }

  // Makes `value` a view of the latest gather of its part, unless it is one already.
  void view_latest(Value value) {
    const Value latest = latest_.at(part_of_[value]);
    std::vector<const Op*> stale;
    for (; viewed_[value] != latest; value = stale.back()->operands[0]) {
      viewed_[value] = latest;
      if (stale.emplace_back(graph_.producer(value))->kind == OpKind::all_gather) break;
    }
    for (; !stale.empty(); stale.pop_back()) {
      const Op& op = *stale.back();
      op.kind == OpKind::all_gather ? out_.bind(op.result(), latest) : out_.keep(op);
    }
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::int64_t ranks_ = 1;
  // For an all_gather's result, and for views of that: what it gathers.
  std::vector<Value> part_of_;
  // In the order in which they are waited for.
  std::vector<Bucket> buckets_;
  // In the new graph: each part's latest gather, and the one that each old value is now a view of.
  std::map<Value, Value> latest_;
  std::vector<Value> viewed_ = std::vector(graph_.value_count(), ir::kNoValue);
};

}  // namespace

ir::Graph place_gathers(const ir::Graph& graph, double prefetch, bool again) {
  return remove_dead_code(Gatherer(graph).run(prefetch, again));
}

}  // namespace gradatim::passes
