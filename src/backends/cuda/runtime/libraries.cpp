#include "backends/cuda/runtime/libraries.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <optional>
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

// Folders that were named or filled for Gradatim. A copy there beats the system's, which may be
// old.
std::vector<fs::path> chosen_folders() {
  std::vector<fs::path> folders = paths_in("GRADATIM_CUDA_LIBRARIES");
  const fs::path own = os::own_library().parent_path();
  folders.insert(folders.end(), {own, own / "gradatim" / "cuda"});
  return folders;
}

// nvidia/*/lib, beside our own Python package or on PYTHONPATH.
std::vector<fs::path> pip_folders() {
  std::vector<fs::path> sites = paths_in("PYTHONPATH");
  sites.insert(sites.begin(), os::own_library().parent_path().parent_path().parent_path());
  std::vector<fs::path> folders;
  for (const fs::path& site : sites) {
    const auto first = std::ssize(folders);
    std::error_code missing;
    for (const fs::directory_entry& package : fs::directory_iterator(site / "nvidia", missing))
      folders.push_back(package.path() / "lib");
    std::sort(folders.begin() + first, folders.end());
  }
  return folders;
}

std::optional<fs::path> find_in(const std::vector<fs::path>& folders, const std::string& file) {
  for (const fs::path& folder : folders) {
    if (std::error_code ignored; exists(folder / file, ignored)) return folder / file;
  }
  return std::nullopt;
}

void* open_library(const std::string& file) {
  if (void* loaded = os::loaded_library(file.c_str())) return loaded;
  if (const auto path = find_in(paths_in("LD_LIBRARY_PATH"), file)) {
    // The loader can pass over a copy for 32 bits, but would prefer one in our own folder.
    const bool is_ours = find_in({os::own_library().parent_path()}, file).has_value();
    return os::load_private_library(is_ours ? *path : fs::path(file));
  }
  if (const auto path = find_in(chosen_folders(), file)) return os::load_private_library(*path);
  try {
    return os::load_private_library(file);
  } catch (const Error&) {
    if (const auto path = find_in(pip_folders(), file)) return os::load_private_library(*path);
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
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr)
    fail_unavailable(fmt::format("{} is too old: it has no {}. {}", file_, name, remedy_));
  return symbol;
}

void fail_unavailable(const std::string& message) {
  throw Error(message, Error::Code::device_unavailable);
}

}  // namespace gradatim::cuda
