#include "backends/cuda/runtime/libraries.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "base/os.h"

namespace gradatim::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> paths_in(const char* variable) {
  const std::string list = os::environment(variable).value_or("");
  std::vector<fs::path> paths;
  for (const auto part : std::views::split(list, ':')) {
    if (!part.empty()) paths.emplace_back(part.begin(), part.end());
  }
  return paths;
}

// Those of pip's packages come last: nvidia/*/lib, in a folder of Python packages.
std::vector<fs::path> library_folders() {
  const fs::path own = os::own_library().parent_path();
  std::vector<fs::path> folders = paths_in("GRADATIM_CUDA_LIBRARIES");
  folders.push_back(own);
  folders.push_back(own / "gradatim" / "cuda");
  std::vector<fs::path> sites = paths_in("PYTHONPATH");
  sites.insert(sites.begin(), own.parent_path().parent_path());
  for (const fs::path& site : sites) {
    const auto first = std::ssize(folders);
    std::error_code missing;
    for (const fs::directory_entry& package : fs::directory_iterator(site / "nvidia", missing))
      folders.push_back(package.path() / "lib");
    std::sort(folders.begin() + first, folders.end());
  }
  return folders;
}

void* open_library(const std::string& file) {
  if (void* loaded = os::loaded_library(file.c_str())) return loaded;
  try {
    return os::load_private_library(file);
  } catch (const Error&) {
    for (const fs::path& folder : library_folders()) {
      if (std::error_code ignored; exists(folder / file, ignored))
        return os::load_private_library(folder / file);
    }
    throw;
  }
}

}  // namespace

Library::Library(std::string file, std::string remedy)
    : file_(std::move(file)), remedy_(std::move(remedy)) {
  try {
    handle_ = open_library(file_);
  } catch (const Error& error) {
    fail_unavailable(fmt::format("cannot load {} ({}). {}", file_, error.what(), remedy_));
  }
}

void* Library::find(const char* name) const {
  void* symbol = os::find_own_symbol(handle_, name);
  if (symbol == nullptr)
    fail_unavailable(fmt::format("{} is too old: it has no {}. {}", file_, name, remedy_));
  return symbol;
}

std::string preferring_library_path(const std::string& file) {
  for (const fs::path& folder : paths_in("LD_LIBRARY_PATH")) {
    if (std::error_code ignored; exists(folder / file, ignored)) return folder / file;
  }
  return file;
}

void fail_unavailable(const std::string& message) {
  throw Error(message, Error::Code::device_unavailable);
}

}  // namespace gradatim::cuda
