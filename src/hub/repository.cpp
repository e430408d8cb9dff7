#include "hub/repository.h"

#include "base/error.h"
#include "hub/remote_repository.h"

namespace gradatim::hub {

namespace fs = std::filesystem;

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
  remote_ = std::make_shared<RemoteRepository>(RepoId{name_}, Settings::from_environment());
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
  if (remote_ && stays_inside(file)) return remote_->get(file);
  if (auto path = find(file)) return *path;
  fail("the model '{}' has no {}", name_, file);
}

}  // namespace gradatim::hub
