#pragma once

#include <gradatim/models/causal_lm.h>

namespace gradatim::generate {

// While it lives, a model that is being trained can decode: it is in evaluation mode, and no layer
// is pure, since layers write their caches. Afterwards the caches are freed.
class DecodingMode {
 public:
  explicit DecodingMode(nn::CausalLM& model) : model_(model) {
    for (const auto& [path, module] : model.named_modules()) {
      modes_.push_back({module, module->training(), module->is_pure()});
      module->mark_pure(false);
    }
    model.eval();
  }
  DecodingMode(const DecodingMode&) = delete;
  DecodingMode& operator=(const DecodingMode&) = delete;
  ~DecodingMode() {
    model_.resize_cache(/*batch=*/1, /*capacity=*/0);
    // `train` reaches the submodules too, and they come later in the list.
    for (const auto& [module, training, pure] : modes_) {
      if (module->training() != training) module->train(training);
      module->mark_pure(pure);
    }
  }

 private:
  struct Mode {
    nn::ModuleBase* module;
    bool training, pure;
  };

  nn::CausalLM& model_;
  std::vector<Mode> modes_;
};

}  // namespace gradatim::generate
