#include "base/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/threads.h"

namespace gradatim::os {
namespace {

constexpr int kChildSocket = 3;

// Returns an errno, or 0.
int spawn(std::vector<std::string>& command, int socket, pid_t& id) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, kChildSocket);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  // The child inherits this thread's mask, which OpenMP may have narrowed to one place.
  const ProcessorSet own = allowed_processors();
  allow_processors(usable_processors());
  const int error = posix_spawnp(&id, words[0], &files, &attributes, words.data(), environ);
  allow_processors(own);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

// A process closes its files a little before it ends, and its own status says more than ours would.
void await_end(pid_t id) {
  for (int tries = 0; tries < 500; ++tries) {
    siginfo_t info{};
    if (waitid(P_PID, id, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::string describe(int status) {
  if (WIFEXITED(status)) return fmt::format("ended with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return fmt::format("was ended by signal {} ({}){}", signal, strsignal(signal),
                     signal == SIGKILL ? ", which the system sends when memory runs out" : "");
}

}  // namespace

// A socket, because a write to a pipe whose reader has died would raise SIGPIPE.
ChildProcess::ChildProcess(std::vector<std::string> command) : program_(command.at(0)) {
  std::array<int, 2> ends{};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  if (error == 0) {
    socket_ = ends[0];
    error = spawn(command, ends[1], id_);
    close(ends[1]);
    if (error != 0) close(socket_);
  }
  if (error != 0) fail("cannot run {}: {}", program_, std::generic_category().message(error));
}

ChildProcess::~ChildProcess() { end(); }

void ChildProcess::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_ended();
    bytes = bytes.subspan(count);
  }
}

void ChildProcess::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_ended();
    bytes = bytes.subspan(count);
  }
}

const std::string& ChildProcess::end() {
  if (socket_ < 0) return ending_;
  close(std::exchange(socket_, -1));
  // The whole group, since the program may be a script that started the real one.
  kill(-id_, SIGKILL);
  int status = 0;
  pid_t ended = waitpid(id_, &status, 0);
  while (ended < 0 && errno == EINTR) ended = waitpid(id_, &status, 0);
  return ending_ = ended == id_ ? describe(status) : "has ended";
}

void ChildProcess::fail_ended() {
  if (socket_ >= 0) await_end(id_);
  fail("{} {}", program_, end());
}

}  // namespace gradatim::os
