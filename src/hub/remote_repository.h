#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/model_cache.h"
#include "hub/settings.h"

namespace gradatim::hub {

// A model or a data set on the Hub, seen through the cache. The commit is fixed at the start, so
// that all the files belong together even if it is updated meanwhile.
class RemoteRepository {
 public:
  RemoteRepository(RepoId repo, Settings settings);

  std::optional<std::filesystem::path> find(const std::string& file) const;
  // Like find, for a file that must be there.
  std::filesystem::path get(const std::string& file) const;
  // The names of all its files, sorted, whether or not the cache holds them.
  std::vector<std::string> list() const;

  // Why only the cache is in use, or empty while the Hub answers.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  void go_offline(const std::string& reason);
  std::optional<std::filesystem::path> fetch(const std::string& file) const;

  RepoId repo_;
  Settings settings_;
  ModelCache cache_;
  std::string commit_;
  std::string offline_reason_;
};

}  // namespace gradatim::hub
