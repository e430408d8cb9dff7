// An exponential moving average of parameters, which often evaluates better than they do.
#pragma once

#include <gradatim/module.h>

namespace gradatim {

class EMA {
 public:
  // The averages start at the parameters' current values.
  explicit EMA(const std::vector<Parameter*>& parameters, double decay = 0.999);
  explicit EMA(nn::ModuleBase& module, double decay = 0.999) : EMA(module.parameters(), decay) {}

  // average = decay * average + (1 - decay) * parameter. Call it in the step, after the optimizer.
  // Between `apply` and `restore` it is an error.
  void update(Site site = Site::current());

  // In f32, or in f64 for a parameter that is.
  Tensor average(const Parameter& parameter) const;

  // Puts the averages into the parameters, and keeps what these held until `restore`. Calling
  // either a second time changes nothing.
  void apply();
  void restore();

 private:
  struct Entry {
    Parameter parameter;
    Buffer average;
    Buffer kept;
  };

  std::vector<Entry> entries_;
  double decay_;
  // State, so that it fails, replays and is prepared along with the rest.
  Buffer applied_{scalar(false)};
};

}  // namespace gradatim
