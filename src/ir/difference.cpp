#include "ir/difference.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/text.h"

namespace gradatim::ir {
namespace {

// Walks two graphs side by side. One more input renumbers every value, so values are paired up
// as they are met.
class Comparison {
 public:
  Comparison(const Graph& before, const Graph& after, const Origin& site)
      : before_(before),
        after_(after),
        site_(site),
        forward_(before.value_count(), kNoValue),
        backward_(after.value_count(), kNoValue) {}

  std::string run() {
    const std::size_t common = std::min(before_.ops().size(), after_.ops().size());
    for (std::size_t i = 0; i < common; ++i) {
      if (auto found = compare(before_.ops()[i], after_.ops()[i])) return *found;
    }
    if (after_.ops().size() > common) return phrase(after_.ops()[common], "is new");
    if (before_.ops().size() > common) return phrase(before_.ops()[common], "is gone");
    if (structural_hash(before_) != structural_hash(after_)) return "the results are others";
    return "the same ops come from other lines or scopes";
  }

 private:
  std::string phrase(const Op& op, std::string_view change) const {
    return fmt::format("{} {}, {}", print_head(op), change, describe(within(site_, op.origin)));
  }

  std::optional<std::string> compare(const Op& was, const Op& now) {
    if (was.kind != now.kind) return phrase(now, "has replaced " + print_head(was));
    const std::size_t common = std::min(was.operands.size(), now.operands.size());
    for (std::size_t i = 0; i < common; ++i) {
      const Type& old_type = before_.type(was.operands[i]);
      const Type& new_type = after_.type(now.operands[i]);
      if (old_type == new_type) continue;
      return phrase(
          now, fmt::format("gets {} where it got {}", to_string(new_type), to_string(old_type)));
    }
    if (was.attributes != now.attributes) {
      return phrase(now, "has replaced " + print_head(was));
    }
    if (was.body && was.body->hash != now.body->hash) {
      return first_difference(was.body->graph, now.body->graph, within(site_, now.origin));
    }
    const auto paired = [this](Value a, Value b) { return pair(a, b); };
    if (!std::ranges::equal(was.operands, now.operands, paired)) {
      return phrase(now, "reads other values");
    }
    for (std::size_t i = 0; i < was.results.size(); ++i) pair(was.results[i], now.results[i]);
    return std::nullopt;
  }

  // False if either already has another partner.
  bool pair(Value was, Value now) {
    if (forward_[was] == kNoValue && backward_[now] == kNoValue) {
      forward_[was] = now;
      backward_[now] = was;
    }
    return forward_[was] == now;
  }

  const Graph& before_;
  const Graph& after_;
  Origin site_;
  std::vector<Value> forward_;
  std::vector<Value> backward_;
};

}  // namespace

std::string first_difference(const Graph& before, const Graph& after, const Origin& site) {
  return Comparison(before, after, site).run();
}

std::string describe_input(const Graph& graph, std::size_t position) {
  const Value input = graph.inputs()[position];
  const std::string type = to_string(graph.type(input));
  for (const Op& op : graph.ops()) {
    if (std::ranges::count(op.operands, input) == 0) continue;
    return fmt::format("the {} that {} reads {}", type, info(op.kind).name, describe(op.origin));
  }
  return fmt::format("the {} that is returned", type);
}

}  // namespace gradatim::ir
