// `Tensor`, and the ways in which data enters and leaves one.
#pragma once

#include <gradatim/base.h>

#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>

namespace gradatim {

namespace detail {
struct Node;
struct Access;
struct Subscripts;
}  // namespace detail

// An immutable, lazy value. Ops record how to compute it; reading it compiles and runs what it
// needs. Copies are cheap, and assignment rebinds the handle.
class Tensor {
 public:
  Tensor() = default;

  // False only for a default-constructed or moved-from tensor.
  bool defined() const { return node_ != nullptr; }

  DType dtype() const;
  const Shape& shape() const;
  int rank() const;
  // The extent of one axis. A negative axis counts from the end, here and in every op.
  std::int64_t size(int axis, Site site = Site::current()) const;
  std::int64_t numel() const;

  // As in PyTorch: `x[0]`, `x[Slice{1, 3}]`, `x[rows]` or `x[{Ellipsis{}, 0}]`. The result is const
  // because assigning to it could not change `x`.
  const Tensor operator[](const detail::Subscripts& subscripts) const;

  // The only element, converted to T.
  template <Element T>
  T item(Site site = Site::current()) const {
    T value{};
    copy_to(&value, 1, dtype_of<T>, site);
    return value;
  }

  // Copies the elements out, converted to T. The span holds exactly numel() of them.
  template <Element T, std::size_t Extent>
  void copy_to(std::span<T, Extent> out, Site site = Site::current()) const {
    copy_to(out.data(), out.size(), dtype_of<T>, site);
  }

  // The same for any element type: `out` has room for `count` elements of `dtype`.
  void copy_to(void* out, std::size_t count, DType dtype, Site site = Site::current()) const;

  template <Element T>
  std::vector<T> to_vector(Site site = Site::current()) const {
    if constexpr (std::same_as<T, bool>) {
      std::vector<std::uint8_t> bytes(numel());
      copy_to(bytes.data(), bytes.size(), DType::boolean, site);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(numel());
      copy_to(std::span(values), site);
      return values;
    }
  }

 private:
  friend detail::Access;
  std::shared_ptr<detail::Node> node_;
  int result_ = 0;
};

// A tensor argument of an op. It converts from a Tensor, Parameter or Buffer, and notes the
// caller's line as it does so.
struct Input : Tensor {
  template <std::convertible_to<Tensor> T>
  Input(const T& tensor, Site site = Site::current())
      : Tensor(static_cast<const Tensor&>(tensor)), site(site) {}

  Site site;
};

// Python's `start:stop:step` in a subscript, with a positive step.
struct Slice {
  std::optional<std::int64_t> start, stop;
  std::int64_t step = 1;
};
// Python's `...`: as many whole axes as the other subscripts leave.
struct Ellipsis {};
// Python's `None`: a new axis of extent 1.
struct NewAxis {};

namespace detail {

struct Subscript {
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Subscript(T position) : value(static_cast<std::int64_t>(position)) {}
  template <std::convertible_to<Tensor> T>
  Subscript(const T& indices) : value(static_cast<const Tensor&>(indices)) {}
  Subscript(Slice slice) : value(slice) {}
  Subscript(Ellipsis rest) : value(rest) {}
  Subscript(NewAxis axis) : value(axis) {}

  std::variant<std::int64_t, Tensor, Slice, Ellipsis, NewAxis> value;
};

// What stands between a tensor's brackets.
struct Subscripts {
  template <std::convertible_to<Subscript> T>
  Subscripts(const T& only, Site site = Site::current()) : list(1, only), site(site) {}
  Subscripts(std::initializer_list<Subscript> all, Site site = Site::current())
      : list(all), site(site) {}

  std::vector<Subscript> list;
  Site site;
};

}  // namespace detail

// Prints the type, then the elements with a line for each row. Of a large tensor it prints the
// first and last few positions of each axis.
std::ostream& operator<<(std::ostream& out, const Input& x);

// Computes `x` now, and returns its value with no history: gradients stop there.
Tensor evaluate(const Input& x);
// Computes several tensors in one program, so that shared work is done once.
std::vector<Tensor> evaluate(const std::vector<Tensor>& xs, Site site = Site::current());

// A C++ number. As in PyTorch, it affects the type of a result only by being a bool, an integer
// or a floating-point number.
struct Scalar {
  Scalar(bool number) : value(number) {}
  Scalar(std::integral auto number) : value(static_cast<std::int64_t>(number)) {}
  Scalar(std::floating_point auto number) : value(static_cast<double>(number)) {}

  std::variant<bool, std::int64_t, double> value;
};

// An argument of a pointwise op: a tensor or a number.
struct Operand {
  template <std::convertible_to<Tensor> T>
  Operand(const T& tensor, Site site = Site::current())
      : value(static_cast<const Tensor&>(tensor)), site(site) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number, Site site = Site::current()) : value(Scalar(number)), site(site) {}

  std::variant<Tensor, Scalar> value;
  Site site;
};

// A tensor that holds a copy of `bytes`, which need no alignment.
Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, Shape shape,
                  Site site = Site::current());

// A tensor that reads `bytes` where they lie, and never writes them. They are aligned for `dtype`
// and outlive the tensor and all that is lazily computed from it. A compiled step sees their
// current contents on every call.
Tensor borrow_bytes(std::span<const std::byte> bytes, DType dtype, Shape shape,
                    Site site = Site::current());

template <class R>
concept ElementRange = std::ranges::contiguous_range<R> && Element<std::ranges::range_value_t<R>>;

// A tensor that holds a copy of `values`.
template <ElementRange R>
Tensor tensor(const R& values, Shape shape, Site site = Site::current()) {
  return from_bytes(std::as_bytes(std::span(values)), dtype_of<std::ranges::range_value_t<R>>,
                    std::move(shape), site);
}
template <Element T>
Tensor tensor(std::initializer_list<T> values, Shape shape, Site site = Site::current()) {
  return tensor(std::span(values), std::move(shape), site);
}
template <Element T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(values, {static_cast<std::int64_t>(values.size())});
}

// A tensor of rank 0. Unlike a number written into an op, it is an input of the program, so a new
// value (a learning rate, say) causes no compilation.
template <Element T>
Tensor scalar(T value) {
  return tensor({value}, Shape{});
}

// A tensor over the caller's memory, with no copy: see `borrow_bytes`.
template <ElementRange R>
  requires std::ranges::borrowed_range<R>
Tensor borrow(R&& values, Shape shape, Site site = Site::current()) {
  return borrow_bytes(std::as_bytes(std::span(values)), dtype_of<std::ranges::range_value_t<R>>,
                      std::move(shape), site);
}

}  // namespace gradatim
