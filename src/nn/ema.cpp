#include <gradatim/ema.h>
#include <gradatim/module_support.h>
#include <gradatim/ops.h>

#include <algorithm>

#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim {

EMA::EMA(const std::vector<Parameter*>& parameters, double decay) : decay_(decay) {
  require(decay >= 0 && decay <= 1, "EMA: the decay ", decay, " is not between 0 and 1");
  entries_.reserve(parameters.size());
  for (const Parameter* parameter : parameters) {
    // Zeros are lazy, so `kept` takes no memory until it is used.
    entries_.push_back({.average = Buffer(widen(*parameter)),
                        .kept = Buffer(zeros(parameter->shape(), parameter->dtype()))});
    entries_.back().parameter.tie(*parameter);
    detail::name_state_for(*parameter, entries_.back().average, "ema.average");
    detail::name_state_for(*parameter, entries_.back().kept, "ema.kept");
  }
  detail::name_state(applied_, "ema.applied");
}

void EMA::update(Site site) {
  const Scope scope("ema", Phase::update, site);
  require(!detail::peek<bool>(applied_),
          "EMA: the parameters hold the averages; call restore before training goes on");
  const NoGrad no_grad;
  for (auto& [parameter, average, kept] : entries_) {
    average = average + (1 - decay_) * (widen(parameter) - average);
  }
}

Tensor EMA::average(const Parameter& parameter) const {
  const auto id_of = [](const Entry& entry) { return entry.parameter.id(); };
  const auto found = std::ranges::find(entries_, parameter.id(), id_of);
  require(found != entries_.end(), "EMA: that parameter is not one of those that it was made with");
  return found->average;
}

void EMA::apply() {
  for (auto& [parameter, average, kept] : entries_) kept = where(applied_, kept, parameter);
  for (auto& [parameter, average, kept] : entries_) parameter = astype(average, parameter.dtype());
  applied_ = scalar(true);
  // A step that was recorded once has to ask again whether it may update.
  detail::record_steps_anew();
}

void EMA::restore() {
  for (auto& [parameter, average, kept] : entries_) {
    parameter = where(applied_, kept, parameter);
    kept = zeros(kept.shape(), kept.dtype());
  }
  applied_ = scalar(false);
}

}  // namespace gradatim
