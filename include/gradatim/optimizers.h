// Optimizers, with PyTorch's formulas and defaults. An update is ordinary ops and assignments, so
// inside `compile` it joins the step's program and runs in place.
#pragma once

#include <gradatim/module.h>

#include <unordered_map>
#include <unordered_set>

namespace gradatim {

class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  // Updates each parameter that has a gradient; the others and their state stay as they are.
  // No gradients at all are an error.
  // Returns the gradients' global L2 norm before clipping, which is computed only if it is used.
  Tensor update(const Gradients& gradients, Site site = Site::current());

  // The learning rate is an input of the program: a new one causes no compilation.
  double lr() const;
  void set_lr(double lr);

 protected:
  Optimizer(const std::vector<Parameter*>& parameters, double lr, double clip);

 private:
  // The parameter's next value. `value` and `gradient` are f32 or f64, and `lr` is f64 of rank 0.
  virtual Tensor step(const Parameter& parameter, const Tensor& value, const Tensor& gradient,
                      const Tensor& lr) = 0;

  std::unordered_set<std::uint64_t> parameter_ids_;
  // State, so that a step that is recorded once sees a new rate, and a checkpoint holds it.
  Buffer rate_{scalar(0.0)};
  double clip_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  // False exempts parameters of rank 0 or 1, which are norms and biases, from weight decay.
  bool decay_vectors = true;
  // Scales the gradients down so that their global norm is at most this; 0 leaves them alone.
  double clip = 0;
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Parameter*>& parameters, const AdamWOptions& options = {});
  explicit AdamW(nn::ModuleBase& module, const AdamWOptions& options = {})
      : AdamW(module.parameters(), options) {}

 private:
  struct Moments {
    Buffer steps, mean, mean_square;
  };

  Tensor step(const Parameter& parameter, const Tensor& value, const Tensor& gradient,
              const Tensor& lr) override;

  AdamWOptions options_;
  std::unordered_map<std::uint64_t, Moments> moments_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  // As in AdamWOptions.
  bool decay_vectors = true;
  double clip = 0;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Parameter*>& parameters, const SGDOptions& options = {});
  explicit SGD(nn::ModuleBase& module, const SGDOptions& options = {})
      : SGD(module.parameters(), options) {}

 private:
  Tensor step(const Parameter& parameter, const Tensor& value, const Tensor& gradient,
              const Tensor& lr) override;

  SGDOptions options_;
  std::unordered_map<std::uint64_t, Buffer> velocities_;
};

}  // namespace gradatim
