#pragma once

#include <memory>
#include <optional>

namespace gradatim {

// An optional value that lies on the heap, so that a struct with many of them stays small.
template <class T>
class Boxed {
 public:
  using value_type = T;

  Boxed() = default;
  Boxed(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Boxed(const Boxed& other) : value_(other ? std::make_unique<T>(*other) : nullptr) {}
  Boxed(Boxed&&) noexcept = default;
  Boxed& operator=(Boxed other) noexcept {
    value_ = std::move(other.value_);
    return *this;
  }

  bool has_value() const { return value_ != nullptr; }
  explicit operator bool() const { return has_value(); }
  operator std::optional<T>() const { return value_ ? std::optional(*value_) : std::nullopt; }

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  const T* operator->() const { return value_.get(); }
  T& value() { return value_ ? *value_ : throw std::bad_optional_access(); }

 private:
  std::unique_ptr<T> value_;
};

}  // namespace gradatim
