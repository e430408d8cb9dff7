// How the library calls the user's functions. Nothing here is for users to name.
#pragma once

#include <gradatim/tree.h>

#include <any>

namespace gradatim::detail {

// A function and the arguments of one call, with their types erased. It keeps the latest result.
class Invocation {
 public:
  virtual ~Invocation() = default;

  // Differs between calls whose arguments or results differ in type.
  virtual const std::type_info& type() const = 0;
  virtual void walk_arguments(TreeWalker& walker) = 0;
  virtual void call() = 0;
  // Copies the arguments that are values, and walks them all before and after the call.
  virtual void call_on_copies(TreeWalker& before, TreeWalker& after) = 0;

  virtual void walk_result(TreeWalker& walker) = 0;
  // Empty if the result is not a value tree.
  virtual std::any copy_result() const = 0;
  virtual void set_result(const std::any& copy) = 0;
};

template <class Function, class... Args>
class InvocationOf final : public Invocation {
 public:
  using Returned = std::decay_t<std::invoke_result_t<Function&, Args...>>;

  explicit InvocationOf(Function& function, Args&&... args)
      : function_(function), arguments_(args...) {}

  Returned take_result() {
    if constexpr (!std::is_void_v<Returned>) return std::move(*result_);
  }

  const std::tuple<Args&...>& arguments() const { return arguments_; }

  const std::type_info& type() const override {
    return typeid(Result (*)(std::remove_cvref_t<Args>*...));
  }

  void walk_arguments(TreeWalker& walker) override {
    [[maybe_unused]] std::size_t position = 0;
    const auto walk_each = [&](auto&... args) {
      ((walker.on_enter(position++), walk_argument<Args>(walker, args), walker.on_leave()), ...);
    };
    std::apply(walk_each, arguments_);
  }

  void call() override {
    std::apply([&](auto&... args) { invoke(static_cast<Args&&>(args)...); }, arguments_);
  }

  void call_on_copies(TreeWalker& before, TreeWalker& after) override {
    const auto run = [&](Copy<Args>... args) {
      (walk_argument<Args>(before, args), ...);
      invoke(passed<Args>(args)...);
      (walk_argument<Args>(after, args), ...);
    };
    std::apply(run, arguments_);
  }

  void walk_result(TreeWalker& walker) override { walker.walk(*result_); }

  std::any copy_result() const override {
    if constexpr (is_value_tree<Result>()) return std::make_any<Result>(*result_);
    return {};
  }

  void set_result([[maybe_unused]] const std::any& copy) override {
    if constexpr (is_value_tree<Result>()) result_.emplace(std::any_cast<const Result&>(copy));
  }

 private:
  using Result = std::conditional_t<std::is_void_v<Returned>, std::tuple<>, Returned>;

  template <class Arg>
  static constexpr bool kIsValue = is_value_tree<std::remove_cvref_t<Arg>>();
  template <class Arg>
  using Copy = std::conditional_t<kIsValue<Arg>, std::remove_cvref_t<Arg>, Arg&>;

  template <class Arg>
  static void walk_argument(TreeWalker& walker, auto& argument) {
    using Plain = std::remove_cvref_t<Arg>;
    if constexpr (kIsValue<Arg>) {
      walker.walk(const_cast<Plain&>(argument));
    } else if constexpr (std::is_function_v<Plain> ||
                         (!std::is_reference_v<Arg> && !std::is_copy_constructible_v<Plain>)) {
      // The first call could move from it.
      walker.on_opaque(typeid(Plain));
    } else {
      walker.walk_shared(argument);
    }
  }

  // A function that moves from its argument gets a further copy.
  template <class Arg>
  static decltype(auto) passed(auto& copy) {
    if constexpr (kIsValue<Arg> && !std::is_reference_v<Arg>) {
      return std::remove_cv_t<Arg>(copy);
    } else {
      return static_cast<Arg&&>(copy);
    }
  }

  void invoke(Args&&... args) {
    if constexpr (std::is_void_v<Returned>) {
      function_(std::forward<Args>(args)...);
      result_.emplace();
    } else {
      result_.emplace(function_(std::forward<Args>(args)...));
    }
  }

  Function& function_;
  std::tuple<Args&...> arguments_;
  std::optional<Result> result_;
};

// Copies of the arguments of a call, with which a step can be recorded again for export.
class KeptCall {
 public:
  virtual ~KeptCall() = default;

  virtual void walk_arguments(TreeWalker& walker) = 0;
  // `function` is the step's, wherever that lies by now.
  virtual std::unique_ptr<Invocation> with(void* function) = 0;
};

template <class Function, class... Args>
class KeptCallOf final : public KeptCall {
 public:
  static std::shared_ptr<KeptCall> keep(const Invocation& call) {
    return std::make_shared<KeptCallOf>(static_cast<const Call&>(call).arguments());
  }

  explicit KeptCallOf(const std::tuple<Args&...>& arguments) : arguments_(arguments) {}

  void walk_arguments(TreeWalker& walker) override { walker.walk(arguments_); }
  std::unique_ptr<Invocation> with(void* function) override {
    const auto bind = [&](auto&... args) {
      return std::make_unique<Call>(*static_cast<Function*>(function),
                                    static_cast<Args&&>(args)...);
    };
    return std::apply(bind, arguments_);
  }

 private:
  using Call = InvocationOf<Function, Args...>;

  std::tuple<std::remove_cvref_t<Args>...> arguments_;
};

using KeepCall = std::shared_ptr<KeptCall> (*)(const Invocation& call);

// Null for a call that no file could stand for.
template <class Function, class... Args>
constexpr KeepCall keeper() {
  if constexpr ((may_be_tensor_tree<std::remove_cvref_t<Args>>() && ...)) {
    return KeptCallOf<Function, Args...>::keep;
  } else {
    return nullptr;
  }
}

}  // namespace gradatim::detail
