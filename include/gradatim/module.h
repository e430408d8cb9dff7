// Modules: structs that hold state and submodules, list them in `fields`, and compute `forward`.
//
//   struct Mlp : nn::Module<Mlp> {
//     nn::Linear up{32, 64}, down{64, 32};
//     void fields(auto& visit) {
//       visit("up", up);
//       visit("down", down);
//     }
//     Tensor forward(const Tensor& x) { return down(relu(up(x))); }
//   };
#pragma once

#include <gradatim/autodiff.h>
#include <gradatim/checkpoint.h>
#include <gradatim/pure.h>
#include <gradatim/scan.h>
#include <gradatim/scope.h>
#include <gradatim/state.h>

#include <map>

namespace gradatim {

// Tensors by name.
using StateDict = std::map<std::string, Tensor>;

struct LoadOptions {
  // Whether it is an error if the module or the source has a name that the other lacks.
  bool strict = true;
  // Loads only the tensors whose names start with this, such as "encoder.", under the rest of their
  // names.
  std::string prefix;
};

// What a load that is not strict passed over.
struct UnmatchedNames {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
};

namespace nn {

// Something inside a module, and the field names that lead to it, such as "layers.3.mlp".
template <class T>
struct Named {
  std::string path;
  T* value;
};

// What all modules have in common. Derive from `Module`, below.
class ModuleBase : public detail::Branch {
 public:
  // These list submodules at every depth, in the order of `fields`; the module itself comes first,
  // with an empty path. Tied state appears once under each of its names.
  std::vector<Named<ModuleBase>> named_modules();
  std::vector<Named<Parameter>> named_parameters();
  std::vector<Named<Buffer>> named_buffers();
  // Tied parameters appear once.
  std::vector<Parameter*> parameters();

  // The present values of the parameters, buffers and Tensor fields, by path.
  StateDict state_dict();
  // Assigns them, converting floating-point values to the module's dtypes. Tied state needs only
  // one of its names, and a Tensor field may be missing. A load that fails changes nothing.
  UnmatchedNames load_state_dict(const StateDict& tensors, const LoadOptions& options = {});
  // Makes this a copy of a module of the same structure. It may be part of a compiled step.
  void copy_from(ModuleBase& source) { load_state_dict(source.state_dict()); }
  // Converts the floating-point parameters and buffers. Call it before making an optimizer or EMA.
  void to(DType dtype);

  // Sets the mode of this module and of all inside it. A new module is in training mode.
  void train(bool training = true);
  void eval() { train(false); }
  using Branch::training;

  // Such as "Linear", with no namespace or template arguments.
  virtual std::string class_name() const = 0;

  // The call operator of a pure module records `forward` once for each class, configuration,
  // signature and mode, under the rules of `assume_pure`. The module's fields count as arguments.
  void mark_pure(bool pure = true) { set_pure(pure); }
  using Branch::is_pure;

  // The call operator of a checkpointed module runs `forward` through `checkpoint`.
  void mark_checkpointed(bool checkpointed = true) { set_checkpointed(checkpointed); }
  using Branch::is_checkpointed;

 private:
  friend class ModuleScope;
  void call_in_scope(const std::function<void()>& function, Site site) override;
};

// Marks the modules of these classes as pure, at every depth. A name that matches none is an error.
void mark_pure_modules(ModuleBase& model, const std::vector<std::string>& class_names);

// Likewise, as checkpointed.
void mark_checkpointed_modules(ModuleBase& model, const std::vector<std::string>& class_names);

// While it lives, ops carry the module's path within the outermost module being called. The call
// operator opens one; open one yourself in any other method that computes.
class ModuleScope {
 public:
  explicit ModuleScope(ModuleBase& module, Site site = Site::current());
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;
  ~ModuleScope();

 private:
  Scope scope_;
};

// The base of a module `Self`, which defines `fields` and `forward`. `Interface` lets a family of
// modules share virtual functions.
template <class Self, std::derived_from<ModuleBase> Interface = ModuleBase>
class Module : public Interface {
 public:
  // Calls `forward` in the module's scope. A leading tensor tells errors the caller's line.
  template <class... Rest>
  auto operator()(const Input& x, Rest&&... rest) {
    const ModuleScope scope(*this, x.site);
    return call_forward(x.site, static_cast<const Tensor&>(x), std::forward<Rest>(rest)...);
  }

  template <class... Rest>
    requires requires(const Self& module, const Tensor& x) {
      module.forward(x, std::declval<Rest>()...);
    }
  auto operator()(const Input& x, Rest&&... rest) const {
    return const_cast<Module&>(*this)(x, std::forward<Rest>(rest)...);
  }

  template <class First, class... Rest>
    requires(!std::convertible_to<First, Tensor>)
  auto operator()(First&& first, Rest&&... rest) {
    const ModuleScope scope(*this);
    return call_forward(Site::current(), std::forward<First>(first), std::forward<Rest>(rest)...);
  }

  auto operator()() {
    const ModuleScope scope(*this);
    return call_forward(Site::current());
  }

  std::string class_name() const override { return detail::class_name(typeid(Self)); }

 private:
  Self& self() { return static_cast<Self&>(*this); }
  void walk_fields(detail::TreeWalker& walker) override { self().fields(walker); }
  std::span<const std::byte> extent() const override {
    return std::as_bytes(std::span(static_cast<const Self*>(this), 1));
  }

  template <class Argument>
  static void claim_argument(const Argument& argument) {
    if constexpr (requires { detail::claim(argument); }) {
      detail::claim(argument);
    } else if constexpr (requires {
                           argument != nullptr;
                           detail::claim(*argument);
                         }) {
      if (argument != nullptr) detail::claim(*argument);
    } else if constexpr (requires { detail::claim(*std::ranges::begin(argument)); }) {
      for (const auto& element : argument) detail::claim(element);
    }
  }

  template <class... Args>
  auto call_forward(Site site, Args&&... args) {
    (claim_argument(args), ...);
    if (!this->is_checkpointed()) return run_forward(site, std::forward<Args>(args)...);
    const auto forward = [&] {
      this->note_use();
      return run_forward(site, std::forward<Args>(args)...);
    };
    return checkpoint(forward, site)();
  }

  template <class... Args>
  auto run_forward(Site site, Args&&... args) {
    if (!this->is_pure()) return self().forward(std::forward<Args>(args)...);
    const auto forward = [](Self& module, Args&&... passed) {
      module.named_buffers();  // Gives them their names, for errors.
      return module.forward(std::forward<Args>(passed)...);
    };
    detail::InvocationOf<decltype(forward), Self&, Args...> call(forward, self(),
                                                                 std::forward<Args>(args)...);
    detail::call_pure({.type = typeid(Self), .is_module = true, .site = site}, call);
    return call.take_result();
  }
};

// The module `Base`, marked as pure. Its constructors and the names of its state are the same.
template <std::derived_from<ModuleBase> Base>
class PureModule : public Base {
 public:
  using Base::Base;
  PureModule() = default;
  explicit PureModule(Base&& module) : Base(std::move(module)) {}

 private:
  // Inherited constructors have no body to do this in.
  struct Mark {
    explicit Mark(ModuleBase& module) { module.mark_pure(); }
  } mark_{*this};
};

// Means `for (auto& layer : layers) x = layer(x, rest...);`, but runs as one scan over the layers'
// own weights. The layers must be alike, and keep the rules of a pure module.
template <std::ranges::forward_range Layers, class... Rest>
Tensor scan_layers(Layers& layers, const Input& x, const Rest&... rest) {
  return detail::scan_layers_at(x.site, layers, Tensor(x), rest...);
}
template <std::ranges::forward_range Layers, class First, class... Rest>
  requires(!std::convertible_to<First, Tensor>)
First scan_layers(Layers& layers, const First& x, const Rest&... rest) {
  return detail::scan_layers_at(Site::current(), layers, x, rest...);
}

}  // namespace nn

// The gradients of the module's parameters.
Gradients grad(const Input& loss, nn::ModuleBase& module);

}  // namespace gradatim
