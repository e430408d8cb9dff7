// Optimizers, with PyTorch's formulas and defaults. An update is ordinary ops and assignments, so
// inside `compile` it joins the step's program and runs in place.
#pragma once

#include <gradatim/module.h>

#include <optional>
#include <unordered_map>

namespace gradatim {

// How a group of parameters differs from the rest.
struct GroupOptions {
  // The group's rate is the optimizer's times this, so one schedule drives every group.
  double lr_scale = 1;
  // If set, it takes the place of the optimizer's `weight_decay` and `decay_vectors`.
  std::optional<double> weight_decay;
};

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

  // Gives some of the optimizer's parameters options of their own, in place of any earlier ones.
  void set_group(const std::vector<Parameter*>& parameters, const GroupOptions& options);
  void set_group(nn::ModuleBase& module, const GroupOptions& options) {
    set_group(module.parameters(), options);
  }

 protected:
  // What the options of all optimizers have in common.
  struct Common {
    double lr, weight_decay;
    bool decay_vectors;
    double clip;
  };
  // One parameter's part in an update. `value` and `gradient` are f32 or f64, and `lr` is f64 of
  // rank 0.
  struct Update {
    std::uint64_t id;
    Tensor value, gradient, lr;
    double weight_decay;
  };

  Optimizer(const std::vector<Parameter*>& parameters, const Common& options);

 private:
  // The parameter's next value.
  virtual Tensor step(const Update& update) = 0;

  // By the parameters' ids.
  std::unordered_map<std::uint64_t, GroupOptions> groups_;
  // State, so that a step that is recorded once sees a new rate, and a checkpoint holds it.
  Buffer rate_{scalar(0.0)};
  Common common_;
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

  Tensor step(const Update& update) override;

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
  Tensor step(const Update& update) override;

  SGDOptions options_;
  std::unordered_map<std::uint64_t, Buffer> velocities_;
};

struct RMSpropOptions {
  double lr = 1e-2;
  // How much of the mean square each step keeps.
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;
  // Divides by the gradient's deviation, rather than by its root mean square.
  bool centered = false;
  double weight_decay = 0;
  // As in AdamWOptions.
  bool decay_vectors = true;
  double clip = 0;
};

class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const std::vector<Parameter*>& parameters, const RMSpropOptions& options = {});
  explicit RMSprop(nn::ModuleBase& module, const RMSpropOptions& options = {})
      : RMSprop(module.parameters(), options) {}

 private:
  struct Moments {
    Buffer mean, mean_square, velocity;
  };

  Tensor step(const Update& update) override;

  RMSpropOptions options_;
  std::unordered_map<std::uint64_t, Moments> moments_;
};

struct MuonOptions {
  double lr = 1e-3;
  double momentum = 0.95;
  bool nesterov = true;
  // Of the Newton-Schulz iteration.
  int ns_steps = 5;
  // Scales each update to the size of AdamW's, so that a rate tuned for AdamW serves.
  bool match_rms_adamw = false;
  double weight_decay = 0.1;
  // As in AdamWOptions.
  double clip = 0;
};

// Orthogonalizes the momentum of each matrix. It takes matrices alone, and is meant for those of
// hidden layers: give the other parameters to AdamW.
class Muon : public Optimizer {
 public:
  explicit Muon(const std::vector<Parameter*>& parameters, const MuonOptions& options = {});

 private:
  Tensor step(const Update& update) override;

  MuonOptions options_;
  std::unordered_map<std::uint64_t, Buffer> means_;
};

}  // namespace gradatim
