#include "nccl/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "nccl/call.h"

namespace gradatim::simulated_gpu {
namespace {

void demand_of_system(bool succeeded) {
  demand(succeeded, ncclSystemError, "a socket failed: {}", std::generic_category().message(errno));
}

int call_at(decltype(&connect) function, int file, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return function(file, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

}  // namespace

Socket::Socket(int file) : file_(file) { demand_of_system(file >= 0); }

Socket::~Socket() {
  if (file_ >= 0) close(file_);
}

Socket Socket::listen(const std::string& name) {
  Socket made(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  demand_of_system(call_at(bind, made.file_, name) == 0 && ::listen(made.file_, SOMAXCONN) == 0);
  return made;
}

Socket Socket::connect(const std::string& name) {
  Socket made(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  while (call_at(::connect, made.file_, name) != 0) {
    demand_of_system(errno == ECONNREFUSED || errno == EINTR);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return made;
}

Socket Socket::accept() const {
  int file = accept4(file_, nullptr, nullptr, SOCK_CLOEXEC);
  while (file < 0 && errno == EINTR) file = accept4(file_, nullptr, nullptr, SOCK_CLOEXEC);
  return Socket(file);
}

void Socket::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = send(file_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    demand(count > 0, ncclRemoteError, "a peer has closed its connection");
    bytes = bytes.subspan(count);
  }
}

void Socket::read(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = recv(file_, bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    demand(count > 0, ncclRemoteError, "a peer has closed its connection");
    bytes = bytes.subspan(count);
  }
}

}  // namespace gradatim::simulated_gpu
