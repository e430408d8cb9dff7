#pragma once

#include <memory>

namespace gradatim {

// A value whose copies share one T until one of them is changed. A new or moved-from one is T{},
// and has allocated nothing.
template <class T>
class CopyOnWrite {
 public:
  const T& operator*() const { return value_ ? *value_ : blank(); }
  const T* operator->() const { return &**this; }

  // References from before the call may now belong to another copy.
  T& write() {
    if (value_.use_count() != 1) value_ = std::make_shared<T>(**this);
    return *value_;
  }

  // If so, they are equal.
  bool is_shared_with(const CopyOnWrite& other) const { return value_ == other.value_; }

 private:
  [[gnu::noinline]] static const T& blank() {
    // Never destroyed: a static object's destructor may still read it.
    static const T& value = *new T{};
    return value;
  }

  std::shared_ptr<T> value_;
};

}  // namespace gradatim
