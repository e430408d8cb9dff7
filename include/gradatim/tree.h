// How the library looks inside the user's types. Nothing here is for users to name.
//
// A tree is a tensor, a state, a setting (a number, enum or string), a module, a struct with
// `fields`, or a tuple, range, optional or pointer of trees.
#pragma once

#include <gradatim/state.h>

#include <functional>
#include <optional>
#include <tuple>
#include <typeinfo>

namespace gradatim::detail {

class TreeWalker;

// "Linear" for gradatim::nn::Linear.
std::string class_name(const std::type_info& type);

// What the layers below `nn` know of a module.
class Branch {
 public:
  Branch();
  Branch(Branch&& other) noexcept;
  Branch& operator=(Branch&& other) noexcept;
  virtual ~Branch();

  bool training() const;
  bool is_pure() const { return pure_; }
  bool is_checkpointed() const { return checkpointed_; }

 protected:
  void set_training(bool training);
  void set_pure(bool pure);
  void set_checkpointed(bool checkpointed);
  // If a step is being recorded for replay, the end of this module will have it recorded anew. If
  // a checkpoint is, its barrier will cover the module's state.
  void note_use();

 private:
  friend TreeWalker;
  friend Access;
  friend struct BranchAccess;
  virtual void walk_fields(TreeWalker& walker) = 0;
  virtual void call_in_scope(const std::function<void()>& function, Site site) = 0;
  // The memory of the whole struct.
  virtual std::span<const std::byte> extent() const = 0;
  void note_mode() const;

  bool training_ = true;
  bool pure_ = false;
  bool checkpointed_ = false;
  bool is_replayed_ = false;
  // What is known of who holds this module: see src/tensor/omissions.h.
  bool is_listed_ = false;
  bool is_claimed_ = false;
  bool has_unlisted_ = false;
  std::uint64_t instance_;
  // Follows the module as it is moved, and holds null once it is gone.
  std::shared_ptr<Branch*> anchor_;
};

// The user passes this to a module, so it is no member that the module forgot to list.
void claim(const Branch& module);
void claim(const State& state);

enum class TreeKind : std::uint8_t {
  tensor,
  state,
  branch,
  number,
  text,
  record,
  optional,
  range,
  pointer,
  tuple,
  empty,
  opaque,
};

template <class T>
consteval TreeKind tree_kind() {
  using enum TreeKind;
  if constexpr (std::derived_from<T, Tensor>) {
    return tensor;
  } else if constexpr (std::same_as<T, Parameter> || std::same_as<T, Buffer>) {
    return state;
  } else if constexpr (std::derived_from<T, Branch>) {
    return branch;
  } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return number;
  } else if constexpr (std::convertible_to<T&, std::string_view> && !std::is_null_pointer_v<T>) {
    return text;
  } else if constexpr (requires(T& x, TreeWalker& visit) { x.fields(visit); }) {
    return record;
  } else if constexpr (requires {
                         requires std::same_as<T, std::optional<typename T::value_type>>;
                       }) {
    return optional;
  } else if constexpr (std::ranges::forward_range<T>) {
    // A path is a range of paths, with no end to it.
    return std::same_as<std::ranges::range_value_t<T>, T> ? opaque : range;
  } else if constexpr (requires(T& x) { x == nullptr ? 0 : sizeof(*x); }) {
    // A raw pointer to anything else may be the start of an array.
    using Target = std::remove_cvref_t<decltype(*std::declval<T&>())>;
    const bool is_single = std::derived_from<Target, Branch> || std::derived_from<Target, State>;
    return !std::is_pointer_v<T> || is_single ? pointer : opaque;
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return tuple;
  } else {
    return std::is_empty_v<T> ? empty : opaque;
  }
}

// Whether a copy of a T has tensor handles of its own, which can be rebound.
template <class T>
consteval bool is_value_tree() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (!std::is_object_v<T> || !std::is_copy_constructible_v<T>) {
    return false;
  } else if constexpr (tree_kind<Plain>() == TreeKind::record) {
    // A copy would lose the subclass, or share a member that is a reference.
    return !std::is_polymorphic_v<Plain> &&
           (std::is_copy_assignable_v<Plain> || std::is_standard_layout_v<Plain>);
  } else if constexpr (tree_kind<Plain>() == TreeKind::optional) {
    return is_value_tree<typename Plain::value_type>();
  } else if constexpr (tree_kind<Plain>() == TreeKind::range) {
    return !std::ranges::view<Plain> && is_value_tree<std::ranges::range_value_t<Plain>>();
  } else if constexpr (tree_kind<Plain>() == TreeKind::tuple) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (is_value_tree<std::tuple_element_t<I, Plain>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<Plain>>());
  } else {
    constexpr TreeKind kKind = tree_kind<Plain>();
    return kKind != TreeKind::pointer && kKind != TreeKind::branch && kKind != TreeKind::opaque;
  }
}

// Whether a T can be a value that is made of tensors alone. For a struct, only a walk tells.
template <class T>
consteval bool may_be_tensor_tree() {
  constexpr TreeKind kKind = tree_kind<std::remove_cv_t<T>>();
  if constexpr (!is_value_tree<T>()) {
    return false;
  } else if constexpr (requires { typename T::mapped_type; } && kKind == TreeKind::range) {
    using Key = T::key_type;
    return (std::same_as<Key, std::string> || tree_kind<Key>() == TreeKind::number) &&
           may_be_tensor_tree<typename T::mapped_type>();
  } else if constexpr (kKind == TreeKind::optional) {
    return may_be_tensor_tree<typename T::value_type>();
  } else if constexpr (kKind == TreeKind::range) {
    return may_be_tensor_tree<std::ranges::range_value_t<T>>();
  } else if constexpr (kKind == TreeKind::tuple) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (may_be_tensor_tree<std::tuple_element_t<I, T>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return kKind == TreeKind::tensor || kKind == TreeKind::record || kKind == TreeKind::empty;
  }
}

// The `visit` that `fields` is given. A subclass hears of each part of a tree, in order.
class TreeWalker {
 public:
  virtual ~TreeWalker() = default;

  template <class T>
  void operator()(std::string_view name, T& field) {
    constexpr TreeKind kKind = tree_kind<std::remove_cv_t<T>>();
    static_assert(kKind != TreeKind::opaque,
                  "a field is a module, Parameter, Buffer, Tensor, number, enum or string, a "
                  "struct with fields(), or a tuple, range, optional or pointer of these");
    listed_.bytes += (sizeof(T) + listed_.alignment - 1) / listed_.alignment * listed_.alignment;
    on_field(std::as_bytes(std::span(std::addressof(field), 1)));
    on_enter(name);
    walk(field);
    on_leave();
  }

  template <class T>
  void walk(T& tree) {
    using Plain = std::remove_cv_t<T>;
    constexpr TreeKind kKind = tree_kind<Plain>();
    if constexpr (!std::same_as<T, Plain>) {
      walk_shared(const_cast<Plain&>(tree));
    } else if constexpr (kKind == TreeKind::tensor) {
      on_tensor(tree, /*is_own=*/shared_ == 0);
    } else if constexpr (kKind == TreeKind::state) {
      on_state(tree);
    } else if constexpr (kKind == TreeKind::branch) {
      on_branch(tree);
    } else if constexpr (kKind == TreeKind::number || kKind == TreeKind::text) {
      on_plain_value();
      walk_plain(tree);
    } else if constexpr (kKind == TreeKind::record) {
      walk_record(tree);
    } else if constexpr (kKind == TreeKind::optional) {
      setting(tree.has_value());
      if (tree.has_value()) walk(*tree);
    } else if constexpr (kKind == TreeKind::pointer) {
      setting(tree != nullptr);
      if (tree != nullptr) walk_shared(*tree);
    } else if constexpr (kKind == TreeKind::range) {
      walk_range(tree);
    } else if constexpr (kKind == TreeKind::tuple) {
      walk_tuple(tree, std::make_index_sequence<std::tuple_size_v<T>>());
    } else if constexpr (kKind == TreeKind::opaque) {
      on_opaque(typeid(T));
    }
  }

  // For a tree whose tensors may not be rebound.
  template <class T>
  void walk_shared(T& tree) {
    ++shared_;
    walk(tree);
    --shared_;
  }

  // Where the next field lies.
  virtual void on_field(std::span<const std::byte> /*memory*/) {}
  virtual void on_enter(std::string_view /*name*/) {}
  virtual void on_enter(std::size_t /*position*/) {}
  virtual void on_leave() {}
  virtual void on_tensor(Tensor& /*x*/, bool /*is_own*/) {}
  virtual void on_state(Parameter& /*parameter*/) {}
  virtual void on_state(Buffer& /*buffer*/) {}
  virtual void on_setting(std::string_view /*bytes*/) {}
  // The next setting is a number or a string of the user's, and not a size or a key.
  virtual void on_plain_value() {}
  // The struct surely has a member that its `fields` leaves out.
  virtual void on_unlisted(const std::type_info& /*type*/) {}
  // Throws, unless a subclass has a use for such a type.
  virtual void on_opaque(const std::type_info& type);
  // Walks the module's fields.
  virtual void on_branch(Branch& module);

 private:
  template <class T>
  void setting(T value) {
    if constexpr (std::same_as<T, long double>) {
      setting(static_cast<double>(value));  // Its bytes hold padding.
    } else {
      on_setting({reinterpret_cast<const char*>(&value), sizeof(value)});
    }
  }

  template <class T>
  void walk_plain(const T& value) {
    if constexpr (tree_kind<T>() == TreeKind::number) {
      setting(value);
    } else {
      on_setting(const_cast<T&>(value));
    }
  }

  template <class T>
  void walk_record(T& record) {
    const Listed outer = std::exchange(listed_, {0, alignof(T)});
    if constexpr (std::is_polymorphic_v<T>) {
      setting(reinterpret_cast<std::uintptr_t>(&typeid(record)));
      listed_.bytes = alignof(T);
    }
    record.fields(*this);
    const bool has_more = !std::is_empty_v<T> && listed_.bytes < sizeof(T);
    if (has_more || typeid(record) != typeid(T)) on_unlisted(typeid(record));
    listed_ = outer;
  }

  template <class T>
  void walk_range(T& range) {
    setting(std::ranges::distance(range));
    std::size_t position = 0;
    for (auto&& element : range) {
      if constexpr (requires { typename T::mapped_type; }) {
        walk_entry(element.first, element.second);
        continue;
      }
      on_enter(position++);
      if constexpr (!std::is_lvalue_reference_v<decltype(element)>) {
        const std::ranges::range_value_t<T> value = std::move(element);
        walk(value);
      } else if constexpr (std::ranges::view<T>) {
        walk_shared(element);
      } else {
        walk(element);
      }
      on_leave();
    }
  }

  template <class Key, class Value>
  void walk_entry(const Key& key, Value& value) {
    if constexpr (tree_kind<Key>() == TreeKind::text) {
      walk_plain(key);
      on_enter(std::string_view(key));
    } else if constexpr (tree_kind<Key>() == TreeKind::number) {
      walk_plain(key);
      on_enter(static_cast<std::size_t>(key));
    } else {
      walk(key);
      on_enter(std::string_view());
    }
    walk(value);
    on_leave();
  }

  template <class T, std::size_t... I>
  void walk_tuple(T& tuple, std::index_sequence<I...> /*positions*/) {
    using std::get;
    [[maybe_unused]] const auto part = [&](std::size_t position, auto& element, bool is_shared) {
      on_enter(position);
      is_shared ? walk_shared(element) : walk(element);
      on_leave();
    };
    (part(I, get<I>(tuple), std::is_reference_v<std::tuple_element_t<I, T>>), ...);
  }

  // The most room that the fields listed so far can take in their struct, with padding.
  struct Listed {
    std::size_t bytes = 0;
    std::size_t alignment = 1;
  };

  Listed listed_;
  int shared_ = 0;
};

// A tree with its type erased: calling it walks the tree.
using AnyTree = std::function<void(TreeWalker&)>;

template <class T>
AnyTree any_tree(T& tree) {
  return [&tree](TreeWalker& walker) { walker.walk(tree); };
}

}  // namespace gradatim::detail
