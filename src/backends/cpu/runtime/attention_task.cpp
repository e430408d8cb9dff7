#include "backends/cpu/runtime/attention_task.h"

#include <algorithm>

#include "backends/cpu/runtime/attention_sweep.h"
#include "base/shape.h"

namespace gradatim::cpu {
namespace {

using enum AttentionCall::Tensor;

// A gradient that the tiles of several heads add to.
struct Sum {
  AttentionCall::Tensor whole, spill;
  std::int64_t width;
};

std::vector<Sum> sums_of(const AttentionCall& call) {
  std::vector<Sum> sums = {{d_key, d_key_spill, call.key_width},
                           {d_value, d_value_spill, call.value_width}};
  std::erase_if(sums, [&](const Sum& sum) { return !call.has(sum.whole); });
  return sums;
}

Matrix spill_of(const AttentionCall& call, const Frame& frame, const Sum& sum, int part) {
  return call.matrix(frame, {}, sum.spill).from((part - 1) * call.keys, 0);
}

std::int64_t tiles_per_key_head(const AttentionCall& call) {
  return call.group * call.tiles_per_head();
}

bool begins_key_head(const AttentionCall& call, std::int64_t tile) {
  return tile % tiles_per_key_head(call) == 0;
}

class AttentionTask final : public Task {
 public:
  AttentionTask(const AttentionCall& call, std::vector<std::int64_t> starts)
      : sweep_(call), sums_(sums_of(call)), starts_(std::move(starts)) {}

  int parts() const override { return static_cast<int>(starts_.size()) - 1; }
  std::int64_t scratch_bytes() const override { return sweep_.scratch_bytes(); }

  void run(const Frame& frame, int part) const override {
    const AttentionCall& call = sweep_.call();
    for (std::int64_t tile = starts_[part], end = 0; tile < starts_[part + 1]; tile = end) {
      end = std::min(round_up(tile + 1, tiles_per_key_head(call)), starts_[part + 1]);
      AttentionSweep::Sums sums{};
      for (const Sum& sum : sums_) {
        const Matrix terms = begins_key_head(call, tile)
                                 ? call.matrix(frame, call.offsets_of(tile), sum.whole)
                                 : spill_of(call, frame, sum, part);
        fill_with_zeros(terms, call.keys, sum.width);
        (sum.whole == d_key ? sums.d_key : sums.d_value) = terms;
      }
      sweep_.run(frame, {tile, end}, sums);
    }
  }

 private:
  AttentionSweep sweep_;
  std::vector<Sum> sums_;
  std::vector<std::int64_t> starts_;
};

// Its parts share out the keys, and add the spills in order.
class SpillTask final : public Task {
 public:
  SpillTask(AttentionCall call, std::vector<std::int64_t> starts)
      : call_(std::move(call)),
        starts_(std::move(starts)),
        parts_(count_parts((std::ssize(starts_) - 2) * call_.keys * call_.key_width, call_.keys,
                           static_cast<int>(starts_.size()) - 1)) {}

  int parts() const override { return parts_; }
  std::int64_t summed_bytes() const override {
    return (std::ssize(starts_) - 1) * call_.keys * (call_.key_width + call_.value_width) *
           call_.element_bytes;
  }
  void run(const Frame& frame, int part) const override {
    const Range keys = share(call_.keys, parts_, part);
    for (int source = 1; source + 1 < std::ssize(starts_); ++source) {
      if (begins_key_head(call_, starts_[source])) continue;
      const AttentionCall::Offsets offsets = call_.offsets_of(starts_[source]);
      for (const Sum& sum : sums_) {
        add(spill_of(call_, frame, sum, source).from(keys.begin, 0),
            call_.matrix(frame, offsets, sum.whole).from(keys.begin, 0), keys.size(), sum.width);
      }
    }
  }

 private:
  AttentionCall call_;
  std::vector<Sum> sums_ = sums_of(call_);
  std::vector<std::int64_t> starts_;
  int parts_;
};

}  // namespace

std::vector<std::int64_t> share_tiles(const AttentionCall& call, int threads) {
  // What the tiles of a head cost, up to each. A tile costs a little even if it sees no key.
  std::vector<std::int64_t> before = {0};
  for (std::int64_t tile = 0; tile < call.tiles_per_head(); ++tile) {
    const Range queries = call.queries_of(tile);
    before.push_back(before.back() + queries.size() * (call.keys_seen(queries).size() + 16));
  }
  const std::int64_t cost = iterations(call.heads) * before.back();
  const std::int64_t tiles = iterations(call.heads) * call.tiles_per_head();
  const int parts = count_parts(cost, tiles, threads);
  std::vector<std::int64_t> starts;
  for (int part = 0; part < parts; ++part) {
    const std::int64_t first = share(cost, parts, part).begin;
    // The tile whose start is nearest.
    const std::int64_t within = first % before.back();
    auto nearest = std::ranges::lower_bound(before, within);
    if (*nearest > within && within - nearest[-1] < *nearest - within) --nearest;
    starts.push_back(first / before.back() * call.tiles_per_head() + (nearest - before.begin()));
  }
  starts.push_back(tiles);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

bool has_spills(const AttentionCall& call, std::span<const std::int64_t> starts) {
  return !std::ranges::all_of(starts,
                              [&](std::int64_t tile) { return begins_key_head(call, tile); });
}

Tasks make_attention_tasks(const AttentionCall& call, const std::vector<std::int64_t>& starts) {
  Tasks tasks;
  tasks.push_back(std::make_unique<AttentionTask>(call, starts));
  if (!sums_of(call).empty() && has_spills(call, starts))
    tasks.push_back(std::make_unique<SpillTask>(call, starts));
  return tasks;
}

}  // namespace gradatim::cpu
