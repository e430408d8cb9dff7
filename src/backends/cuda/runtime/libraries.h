// NVIDIA's libraries are opened on first use, so one binary serves machines with and without them.
#pragma once

#include <string>

namespace gradatim::cuda {

class Library {
 public:
  // Opens the copy that the process has, or else one that was named or installed for Gradatim, the
  // system's, or pip's. Throws an Error with `remedy` if there is none.
  Library(std::string file, std::string remedy);

  void* handle() const { return handle_; }

  // Throws if the library is too old to have it.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }

 private:
  void* find(const char* name) const;

  std::string file_;
  std::string remedy_;
  void* handle_;
};

// The remedy for every library but the driver.
inline constexpr const char* kInstallLibraries =
    "In Gradatim's source folder, add GPU support with `make cuda install` or `pip install "
    "'.[cuda]'`. Copies on LD_LIBRARY_PATH, and then in GRADATIM_CUDA_LIBRARIES, come before those";

// Throws an Error whose code is device_unavailable.
[[noreturn]] void fail_unavailable(const std::string& message);

}  // namespace gradatim::cuda

// In a struct that has a Library named `library`: a member for the function `name`. NVIDIA's
// headers define some names as macros for versioned ones, which are expanded first.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator.
#define GRADATIM_IMPORT(name) \
  decltype(&::name) name = library.function<decltype(::name)>(GRADATIM_SPELL(name))
// NOLINTEND(bugprone-macro-parentheses)
#define GRADATIM_SPELL(name) #name
