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
#include <gradatim/scope.h>
#include <gradatim/state.h>

namespace gradatim {

namespace detail {
class FieldWalker;
}

namespace nn {

// Something inside a module, and the field names that lead to it, such as "layers.3.mlp".
template <class T>
struct Named {
  std::string path;
  T* value;
};

// What all modules have in common. Derive from `Module`, below.
class ModuleBase {
 public:
  ModuleBase() = default;
  ModuleBase(ModuleBase&&) = default;
  ModuleBase& operator=(ModuleBase&&) = default;
  virtual ~ModuleBase() = default;

  // These list submodules at every depth, in the order of `fields`; the module itself comes first,
  // with an empty path. Tied state appears once under each of its names.
  std::vector<Named<ModuleBase>> named_modules();
  std::vector<Named<Parameter>> named_parameters();
  std::vector<Named<Buffer>> named_buffers();
  // Tied parameters appear once.
  std::vector<Parameter*> parameters();

  // Sets the mode of this module and of all inside it. A new module is in training mode.
  void train(bool training = true);
  void eval() { train(false); }
  bool training() const { return training_; }

 private:
  friend detail::FieldWalker;
  virtual void walk_fields(detail::FieldWalker& walker) = 0;

  bool training_ = true;
};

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

}  // namespace nn

namespace detail {

// The `visit` that gathers the modules and state in a tree of fields.
class FieldWalker {
 public:
  template <class T>
  void operator()(std::string_view name, T& field) {
    static_assert(!std::is_const_v<T> || kIsSetting<std::remove_const_t<T>>,
                  "only a setting can be a const field");
    if constexpr (!kIsSetting<std::remove_const_t<T>>) {
      const std::size_t outer = path_.size();
      path_.append(outer == 0 || name.empty() ? "" : ".").append(name);
      walk(field);
      path_.resize(outer);
    }
  }

  std::vector<nn::Named<nn::ModuleBase>> modules;
  std::vector<nn::Named<Parameter>> parameters;
  std::vector<nn::Named<Buffer>> buffers;

 private:
  // What shapes a module's computation without being state. A plain tensor is a constant.
  template <class T>
  static constexpr bool kIsSetting = std::is_arithmetic_v<T> || std::is_enum_v<T> ||
                                     std::same_as<T, std::string> || std::same_as<T, Tensor>;

  template <class T>
  void walk(T& field) {
    if constexpr (std::same_as<T, Parameter>) {
      if (field.defined()) parameters.push_back({path_, &field});
    } else if constexpr (std::same_as<T, Buffer>) {
      if (field.defined()) buffers.push_back({path_, &field});
    } else if constexpr (std::derived_from<T, nn::ModuleBase>) {
      modules.push_back({path_, &field});
      static_cast<nn::ModuleBase&>(field).walk_fields(*this);
    } else if constexpr (requires { field.fields(*this); }) {
      field.fields(*this);
    } else if constexpr (requires { field ? void(*field) : void(); }) {
      if (field) (*this)("", *field);
    } else {
      static_assert(std::ranges::range<T>,
                    "a field is a module, Parameter, Buffer, Tensor, number, enum or string, a "
                    "struct with fields(), or a range, optional or pointer of these");
      int index = 0;
      for (auto& element : field) (*this)(std::to_string(index++), element);
    }
  }

  std::string path_;
};

}  // namespace detail

namespace nn {

// The base of a module `Self`, which defines `fields` and `forward`. `Interface` lets a family of
// modules share virtual functions.
template <class Self, std::derived_from<ModuleBase> Interface = ModuleBase>
class Module : public Interface {
 public:
  // Calls `forward` in the module's scope. A leading tensor tells errors the caller's line.
  template <class... Rest>
  auto operator()(const Input& x, Rest&&... rest) {
    const ModuleScope scope(*this, x.site);
    return self().forward(static_cast<const Tensor&>(x), std::forward<Rest>(rest)...);
  }

  template <class First, class... Rest>
    requires(!std::convertible_to<First, Tensor>)
  auto operator()(First&& first, Rest&&... rest) {
    const ModuleScope scope(*this);
    return self().forward(std::forward<First>(first), std::forward<Rest>(rest)...);
  }

  auto operator()() {
    const ModuleScope scope(*this);
    return self().forward();
  }

 private:
  Self& self() { return static_cast<Self&>(*this); }
  void walk_fields(detail::FieldWalker& walker) override { self().fields(walker); }
};

}  // namespace nn

// The gradients of the module's parameters.
Gradients grad(const Input& loss, nn::ModuleBase& module);

}  // namespace gradatim
