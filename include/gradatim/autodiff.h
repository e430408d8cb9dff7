// Differentiation. Gradients are ordinary tensors, so they have gradients too.
#pragma once

#include <gradatim/state.h>

#include <functional>

namespace gradatim {

struct GradOptions {
  // Gives zeros, and no error, for a tensor that the result was not computed from, or was only
  // under NoGrad.
  bool allow_unused = false;
};

// The gradient of a one-element `loss` with respect to each tensor, which may be any that the
// loss was computed from.
Tensor grad(const Input& loss, const Tensor& x, const GradOptions& options = {});
std::vector<Tensor> grad(const Input& loss, const std::vector<Tensor>& xs,
                         const GradOptions& options = {});
inline std::vector<Tensor> grad(const Input& loss, std::initializer_list<Tensor> xs,
                                const GradOptions& options = {}) {
  return grad(loss, std::vector<Tensor>(xs), options);
}
// For a parameter or buffer, the sum over all its values that the loss used.
Tensor grad(const Input& loss, const State& state, const GradOptions& options = {});

struct Gradient {
  Parameter* parameter;
  Tensor value;
  void fields(auto& visit) {
    visit("parameter", parameter);
    visit("value", value);
  }
};
using Gradients = std::vector<Gradient>;

// Tied parameters appear once, with their gradients summed. Frozen ones, and those that the loss
// does not depend on, are left out. It is an error if a NoGrad leaves none.
Gradients grad(const Input& loss, const std::vector<Parameter*>& parameters);
inline Gradients grad(const Input& loss, std::initializer_list<Parameter*> parameters) {
  return grad(loss, std::vector<Parameter*>(parameters));
}

// The sum over the outputs of cotangent times Jacobian, for each of `xs`.
std::vector<Tensor> vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, const GradOptions& options = {},
                        Site site = Site::current());

// The sum over `xs` of Jacobian times tangent, for each output: how the outputs change as `xs` move
// along the tangents. It transposes `vjp`, so a custom rule must be linear in its cotangents.
std::vector<Tensor> jvp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& tangents, const GradOptions& options = {},
                        Site site = Site::current());

// The same value, through which no gradient flows.
Tensor stop_gradient(const Input& x);

// While it lives, no gradient flows through the ops that this thread records.
class NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool previous_;
};

using TensorFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// Returns one gradient for each input; an undefined tensor stands for zeros.
using VjpRule = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs,
                                                  const std::vector<Tensor>& outputs,
                                                  const std::vector<Tensor>& cotangents)>;

// `forward`, with `rule` as its gradient. Whatever needs a gradient must be among the inputs:
// differentiating with respect to something that `forward` captured is an error.
TensorFunction custom_vjp(TensorFunction forward, VjpRule rule, Site site = Site::current());

}  // namespace gradatim
