#include "autodiff/scan_activity.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <functional>
#include <span>

#include "autodiff/backward.h"
#include "autodiff/used_positions.h"

namespace gradatim::detail {
namespace {

struct FlagRun {
  bool flag;
  std::int64_t count;

  bool operator==(const FlagRun&) const = default;
};

// The first `period` runs of a list, `times` over.
struct Repetition {
  std::size_t period = 1, times = 1;

  std::size_t size() const { return period * times; }
};

Repetition longest_repetition(std::span<const FlagRun> runs) {
  constexpr std::size_t kLongestPeriod = 64;
  Repetition best;
  for (std::size_t period = 2; period <= std::min(kLongestPeriod, runs.size()); ++period) {
    const auto alike = std::ranges::mismatch(runs, runs.subspan(period)).in1 - runs.begin();
    const Repetition found{period, 1 + static_cast<std::size_t>(alike) / period};
    if (found.times > 1 && found.size() > best.size()) best = found;
  }
  return best;
}

// As ops on constants, which `used_positions` can see through. A slice with a step makes a long
// list that repeats, and so takes few ops.
Tensor record_flags(std::span<const FlagRun> runs) {
  std::vector<Tensor> parts;
  while (!runs.empty()) {
    const Repetition repetition = longest_repetition(runs);
    if (repetition.times == 1) {
      parts.push_back(full({runs[0].count}, runs[0].flag, DType::boolean));
    } else {
      const Tensor once = record_flags(runs.first(repetition.period));
      const Shape rows = {static_cast<std::int64_t>(repetition.times), once.size(0)};
      parts.push_back(reshape(broadcast_to(once, rows), {-1}));
    }
    runs = runs.subspan(repetition.size());
  }
  return concat(parts, 0);
}

}  // namespace

ScanActivity::ScanActivity(const Node& scan, const std::vector<Tensor>& cotangents)
    : body_(*scan.pure_body),
      carries_(scan.attributes.integer("carries")),
      is_reverse_(scan.attributes.integer("reverse") != 0),
      seeded_(cotangents.size()),
      given_(cotangents.size()) {
  // The ys that are used in only some steps, and the switches, each with its entry in `given_` or
  // `on` and its steps in the order of `runs_`.
  struct Varying {
    std::vector<bool>* list;
    std::size_t entry;
    std::vector<bool> steps;
  };
  std::vector<Varying> varying;
  const auto add_if_varying = [&](const Tensor& x, std::vector<bool>& list, std::size_t entry) {
    std::vector<bool> steps = used_positions(x);
    if (std::ranges::all_of(steps, std::identity())) return false;
    if (!is_reverse_) std::reverse(steps.begin(), steps.end());
    varying.push_back({&list, entry, std::move(steps)});
    return true;
  };
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    given_[i] = cotangents[i].defined();
    if (i >= carries_ && given_[i]) add_if_varying(cotangents[i], given_, i);
  }
  std::vector<bool> on;
  for (std::size_t i = carries_; i < carries_ + scan.attributes.integer("xs"); ++i) {
    if (scan.inputs[i].dtype() == DType::boolean &&
        add_if_varying(scan.inputs[i], on, switches_.size()))
      switches_.push_back(body_.inputs[i]);
  }
  on.resize(switches_.size());

  const std::int64_t length = scan.attributes.integer("length");
  for (std::int64_t step = 0; step < length; step += runs_.back().count) {
    for (const auto& [list, entry, steps] : varying) (*list)[entry] = steps[step];
    for (std::size_t i = 0; i < given_.size(); ++i) seeded_[i] = seeded_[i] || given_[i];
    Run& run = runs_.emplace_back(Run{kind_for(given_, on), 1});
    const std::vector<bool>& passed_back = kinds_[run.kind].passed_back;
    // A step that passes back what it was given is followed by its like, until something varies.
    const bool repeats = std::equal(passed_back.begin(), passed_back.end(), given_.begin());
    const auto stays = [&](const Varying& v) { return v.steps[step + run.count] == v.steps[step]; };
    while (repeats && step + run.count < length && std::ranges::all_of(varying, stays)) ++run.count;
    std::copy(passed_back.begin(), passed_back.end(), given_.begin());
  }
}

// A further cotangent for an output that gets a gradient anyway reaches nothing new. So all the
// steps of most recurrent cells are of one kind.
std::size_t ScanActivity::kind_for(const std::vector<bool>& given, const std::vector<bool>& on) {
  const auto fits = [&](const Kind& kind) {
    return kind.on == on && std::ranges::equal(kind.given, given, std::less_equal<bool>()) &&
           std::ranges::equal(given, kind.reached, std::less_equal<bool>());
  };
  const std::size_t found = std::ranges::find_if(kinds_, fits) - kinds_.begin();
  if (found == kinds_.size()) kinds_.push_back(trace(given, on));
  return found;
}

// Only a backward pass knows what calls, inner scans and custom rules pass on.
ScanActivity::Kind ScanActivity::trace(const std::vector<bool>& given,
                                       const std::vector<bool>& on) const {
  Gates gates;
  for (std::size_t i = 0; i < on.size(); ++i) gates.add_switch(switches_[i], {on[i]});
  std::vector<Tensor> outputs;
  std::vector<Tensor> seeds;
  std::vector<Id> targets;
  for (std::size_t i = 0; i < given.size(); ++i) {
    // The last outputs are the carries that the step got.
    const Tensor& output = body_.outputs[i];
    if (is_floating(output.dtype())) targets.push_back(id_of(output));
    if (!given[i]) continue;
    outputs.push_back(output);
    seeds.push_back(make_leaf(type_of(output)));
    gates.add_seed(seeds.back(), {true});
  }
  const Backward backward(outputs, seeds, std::move(targets), &gates);
  Kind kind{.given = given, .on = on};
  for (const Tensor& output : body_.outputs) {
    const bool is_shut_off = gates.kinds_of(id_of(output)) == StepKinds{false};
    kind.reached.push_back(backward.gradient(id_of(output)).defined() && !is_shut_off);
  }
  kind.passed_back.assign(kind.reached.end() - static_cast<std::ptrdiff_t>(carries_),
                          kind.reached.end());
  return kind;
}

StepKinds ScanActivity::kinds_of(std::size_t output) const {
  StepKinds kinds;
  for (const Kind& kind : kinds_) kinds.push_back(kind.reached[output]);
  return kinds;
}

void ScanActivity::add_switches(Gates& gates) const {
  for (std::size_t i = 0; i < switches_.size(); ++i) {
    StepKinds on;
    for (const Kind& kind : kinds_) on.push_back(kind.on[i]);
    gates.add_switch(switches_[i], std::move(on));
  }
}

Tensor ScanActivity::positions_of(const StepKinds& kinds) const {
  std::vector<FlagRun> runs;
  for (const auto& [kind, count] : runs_) {
    if (runs.empty() || runs.back().flag != kinds[kind]) runs.push_back({kinds[kind], 0});
    runs.back().count += count;
  }
  if (!is_reverse_) std::ranges::reverse(runs);
  return record_flags(runs);
}

}  // namespace gradatim::detail
