// A child process that serves this one.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace gradatim::os {

// The child has a socket to this process as descriptor 3, which closes however this process ends.
// Its stdin is empty, and what it prints goes to stderr. It has a process group of its own, so the
// terminal's Ctrl-C does not reach it.
class ChildProcess {
 public:
  // The first word is the program, as a path or a name on the PATH. No shell reads them.
  explicit ChildProcess(std::vector<std::string> command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Kills the child.
  ~ChildProcess();

  // These wait, through signals too. If the child has ended, they throw an Error that says how.
  void write(std::span<const std::byte> bytes);
  void read(std::span<std::byte> bytes);

 private:
  // Leaves no child, and returns how it ended.
  const std::string& end();
  [[noreturn]] void fail_ended();

  std::string program_;
  int id_ = -1;
  int socket_ = -1;
  std::string ending_;
};

}  // namespace gradatim::os
