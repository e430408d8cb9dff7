// How simulated ranks reach one another: Unix sockets in the abstract namespace, which leave no
// file behind. So all of them are on one host.
#pragma once

#include <span>
#include <string>
#include <utility>

namespace gradatim::simulated_gpu {

// Its members wait as long as they must. They throw an NcclError if the other end has gone.
class Socket {
 public:
  Socket() = default;
  static Socket listen(const std::string& name);
  static Socket connect(const std::string& name);
  Socket(Socket&& other) noexcept : file_(std::exchange(other.file_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(file_, other.file_);
    return *this;
  }
  ~Socket();

  [[nodiscard]] Socket accept() const;
  void write(std::span<const std::byte> bytes) const;
  void read(std::span<std::byte> bytes) const;

  template <typename T>
  void write_value(const T& value) const {
    write(std::as_bytes(std::span(&value, 1)));
  }
  template <typename T>
  [[nodiscard]] T read_value() const {
    T value{};
    read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  explicit Socket(int file);

  int file_ = -1;
};

}  // namespace gradatim::simulated_gpu
