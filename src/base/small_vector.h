#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace gradatim {

// A vector of plain values that holds up to N of them without allocating. It converts to and from
// std::vector, so that code which is not pressed for time need not know the difference.
template <class T, std::size_t N>
  requires std::is_trivially_copyable_v<T>
class SmallVector {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard library looks these up.
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;
  // NOLINTEND(readability-identifier-naming)

  SmallVector() = default;
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.size()); }
  SmallVector(const std::vector<T>& values) { append(values.data(), values.size()); }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector(SmallVector&& other) noexcept { *this = std::move(other); }
  ~SmallVector() { delete[] heap_; }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    if (heap_ == nullptr && other.heap_ == nullptr) {
      inline_ = other.inline_;
      size_ = other.size_;
    } else {
      clear();
      append(other.data(), other.size());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    delete[] std::exchange(heap_, std::exchange(other.heap_, nullptr));
    inline_ = other.inline_;
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, N);
    return *this;
  }

  operator std::vector<T>() const { return {begin(), end()}; }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return heap_ != nullptr ? heap_ : inline_.data(); }
  const T* data() const { return heap_ != nullptr ? heap_ : inline_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](std::size_t i) { return data()[i]; }
  const T& operator[](std::size_t i) const { return data()[i]; }
  const T& at(std::size_t i) const { return i < size_ ? data()[i] : throw std::out_of_range("at"); }
  T& front() { return *data(); }
  const T& front() const { return *data(); }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }

  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }
  void resize(std::size_t count, T value = {}) {
    reserve(count);
    if (count > size_) std::fill_n(end(), count - size_, value);
    size_ = count;
  }
  void clear() { size_ = 0; }
  void push_back(T value) { emplace_back(value); }
  T& emplace_back(T value) {
    reserve(size() + 1);
    return data()[size_++] = value;
  }
  void pop_back() { --size_; }
  // The values may not be its own.
  void append(const T* values, std::size_t count) {
    reserve(size_ + count);
    std::copy_n(values, count, end());
    size_ += count;
  }
  template <std::input_iterator Iterator>
  T* insert(const T* place, Iterator first, Iterator last) {
    const std::ptrdiff_t position = place - data();
    const std::size_t old_size = size_;
    for (; first != last; ++first) push_back(*first);
    std::rotate(data() + position, data() + old_size, end());
    return data() + position;
  }
  T* insert(const T* place, T value) { return insert(place, &value, &value + 1); }
  T* erase(const T* first, const T* last) {
    T* const place = data() + (first - data());
    size_ = std::copy(place + (last - first), end(), place) - data();
    return place;
  }
  T* erase(const T* place) { return erase(place, place + 1); }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::ranges::equal(a, b);
  }
  friend auto operator<=>(const SmallVector& a, const SmallVector& b)
    requires std::three_way_comparable<T>
  {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[gnu::noinline]] void grow(std::size_t count) {
    constexpr std::size_t kMost = std::numeric_limits<std::uint32_t>::max();
    if (count > kMost) throw std::length_error("SmallVector");
    count = std::clamp(2 * size(), count, kMost);
    T* const larger = new T[count];
    std::copy_n(data(), size_, larger);
    delete[] std::exchange(heap_, larger);
    capacity_ = count;
  }

  // Null while the values are inline.
  T* heap_ = nullptr;
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  std::array<T, N> inline_{};
};

}  // namespace gradatim
