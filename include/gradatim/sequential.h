// A module that calls others in order.
//
//   nn::Sequential model{nn::Linear(2, 32), tanh, nn::Linear(32, 1)};
#pragma once

#include <gradatim/module.h>

#include <bit>

namespace gradatim::nn {

// Each stage is named by its position, as in PyTorch: "0.weight", "2.weight".
class Sequential : public Module<Sequential> {
 public:
  // A module, which is moved in; an op such as `relu`; or a lambda that captures nothing.
  class Stage {
   public:
    template <std::derived_from<ModuleBase> Layer>
    Stage(Layer layer)
        : module_(std::make_shared<Layer>(std::move(layer))),
          call_([](const Stage& self, const Tensor& x) -> Tensor {
            return static_cast<Layer&>(*self.module_)(x);
          }) {}

    Stage(Tensor (*op)(const Input&))
        : op_(op), call_([](const Stage& self, const Tensor& x) { return self.op_(x); }) {}

    template <std::invocable<const Tensor&> Lambda>
      requires(std::is_class_v<Lambda> && !std::derived_from<Lambda, ModuleBase>)
    Stage(const Lambda& /*lambda*/)
        : call_([](const Stage& /*self*/, const Tensor& x) -> Tensor { return Lambda()(x); }) {
      static_assert(std::is_empty_v<Lambda>,
                    "a lambda in a Sequential may capture nothing; write a module instead");
    }

    // The functions count as settings, so that two pure modules which differ in one share nothing.
    void fields(auto& visit) {
      auto functions =
          std::pair(std::bit_cast<std::uintptr_t>(op_), std::bit_cast<std::uintptr_t>(call_));
      visit("", module_);
      visit("function", functions);
    }

   private:
    friend Sequential;
    std::shared_ptr<ModuleBase> module_;
    Tensor (*op_)(const Input&) = nullptr;
    Tensor (*call_)(const Stage& self, const Tensor& x);
  };

  Sequential() = default;
  Sequential(std::initializer_list<Stage> stages) : stages_(stages) {}
  void push_back(Stage stage) { stages_.push_back(std::move(stage)); }

  Tensor forward(Tensor x) const {
    for (const Stage& stage : stages_) x = stage.call_(stage, x);
    return x;
  }

  std::size_t size() const { return stages_.size(); }
  // The module at a position, as in `model.at<nn::Linear>(0).weight`.
  template <class Layer>
  Layer& at(std::size_t position) {
    auto* layer =
        position < size() ? dynamic_cast<Layer*>(stages_[position].module_.get()) : nullptr;
    if (layer != nullptr) return *layer;
    detail::reject_here("Sequential: stage " + std::to_string(position) + " of " +
                        std::to_string(size()) + " is no " + detail::class_name(typeid(Layer)));
  }

  void fields(auto& visit) { visit("", stages_); }

 private:
  std::vector<Stage> stages_;
};

}  // namespace gradatim::nn
