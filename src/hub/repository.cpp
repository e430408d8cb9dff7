#include "hub/repository.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "hub/remote_repository.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

// The Hub's rule for an owner's or a model's name.
bool is_hub_word(std::string_view word) {
  constexpr std::size_t kLongest = 96;
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_allowed = [&](char c) { return is_letter(c) || c == '-' || c == '.'; };
  return !word.empty() && word.size() <= kLongest && is_letter(word.front()) &&
         is_letter(word.back()) && std::ranges::all_of(word, is_allowed) &&
         word.find("--") == std::string_view::npos && word.find("..") == std::string_view::npos;
}

bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return is_hub_word(name);
  return is_hub_word(name.substr(0, slash)) && is_hub_word(name.substr(slash + 1));
}

// A shard's name comes from a downloaded index, and must not lead out of the model.
bool stays_inside(const fs::path& file) {
  return !file.empty() && file.is_relative() && file.native().find('\0') == std::string::npos &&
         std::find(file.begin(), file.end(), "..") == file.end();
}

}  // namespace

Repository::Repository(std::string name) : name_(std::move(name)) {
  std::error_code unreadable;
  if (fs::is_directory(name_, unreadable)) return;
  if (fs::exists(name_, unreadable)) {
    fail("the model '{}' is a file; name the folder that holds config.json", name_);
  }
  if (!is_hub_name(name_)) {
    fail("cannot find the model '{}': it is neither a folder nor a hub name, as in OWNER/MODEL",
         name_);
  }
  remote_ = std::make_shared<RemoteRepository>(name_, Settings::from_environment());
}

bool Repository::is_offline() const { return remote_ && !remote_->offline_reason().empty(); }

std::optional<fs::path> Repository::find(const std::string& file) const {
  if (!stays_inside(file)) fail("the model '{}' refers to '{}', outside its folder", name_, file);
  if (remote_) return remote_->find(file);
  fs::path path = fs::path(name_) / file;
  // A broken link or a locked folder counts as found, so that reading reports the real fault.
  std::error_code unreadable;
  if (fs::symlink_status(path, unreadable).type() == fs::file_type::not_found) return std::nullopt;
  return path;
}

fs::path Repository::get(const std::string& file) const {
  if (auto path = find(file)) return *path;
  if (is_offline()) fail("cannot get {} of '{}': {}", file, name_, remote_->offline_reason());
  fail("the model '{}' has no {}", name_, file);
}

}  // namespace gradatim::hub
