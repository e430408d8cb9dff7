// Rules and hooks in another language. A node holds only the number of its rule, so it keeps no
// foreign object alive, and a backward pass that has no callbacks fails rather than skip the rule.
#pragma once

#include <algorithm>
#include <functional>

#include "tensor/node.h"

namespace gradatim::detail {

// While it lives, this thread's backward passes call it, those of bodies too.
class Callbacks {
 public:
  // Gives a gradient for each argument. Those and the cotangents may be undefined. In a checkpoint
  // the arguments and outputs are copies of the ones that were recorded.
  using Rule = std::function<std::vector<Tensor>(
      std::int64_t rule, const std::vector<Tensor>& arguments, const std::vector<Tensor>& outputs,
      const std::vector<Tensor>& cotangents)>;
  // Gives what takes the place of a value's whole cotangent.
  using Hook = std::function<Tensor(Id value, const Tensor& cotangent)>;

  Callbacks(Rule rule, Hook hook, std::vector<Id> hooked);
  Callbacks(const Callbacks&) = delete;
  Callbacks& operator=(const Callbacks&) = delete;
  ~Callbacks();

  // Null if there are none.
  static const Callbacks* current();

  bool is_hooked(Id value) const { return std::ranges::binary_search(hooked_, value); }
  Tensor call_hook(Id value, const Tensor& cotangent) const;
  // As the functions of regions.h.
  std::vector<Tensor> call_rule(Node& node, const std::vector<Tensor>& cotangents) const;

 private:
  Rule rule_;
  Hook hook_;
  std::vector<Id> hooked_;
  const Callbacks* outer_;
};

// The values of `outputs`, whose gradient goes to `arguments` through the rule with that number.
std::vector<Tensor> with_callback(std::int64_t rule, std::vector<Tensor> outputs,
                                  const std::vector<Tensor>& arguments);

// `value`, whose derivative in each of `xs` is the matching one of `derivatives`, element by
// element. Higher derivatives are those of `derivatives`. All have one type.
Tensor with_derivatives(const Tensor& value, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& derivatives);

// For a node that one of those two made. Cotangents may be undefined.
std::vector<Tensor> given_vjp(Node& node, const std::vector<Tensor>& cotangents,
                              const std::vector<bool>& wanted);

}  // namespace gradatim::detail
