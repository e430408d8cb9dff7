#pragma once

#include <memory>
#include <string>

namespace gradatim::cpu {

// Links object files into this process. They may call the few C functions that linker.cpp lists.
class Linker {
 public:
  Linker();
  Linker(const Linker&) = delete;
  Linker& operator=(const Linker&) = delete;
  ~Linker();

  // The address of the function `name` that the object defines, valid while the linker lives.
  // A failure throws and leaves nothing behind.
  void* link(const std::string& object, const std::string& name);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace gradatim::cpu
