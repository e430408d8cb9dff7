#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/model_cache.h"
#include "hub/settings.h"

namespace gradatim::hub {

// A model on the Hub, seen through the cache. The commit is fixed at the start, so that all the
// files belong together even if the model is updated meanwhile.
class RemoteRepository {
 public:
  RemoteRepository(std::string name, Settings settings);

  std::optional<std::filesystem::path> find(const std::string& file) const;

  // Why only the cache is in use, or empty while the Hub answers.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  void go_offline(const std::string& reason);
  std::optional<std::filesystem::path> fetch(const std::string& file) const;

  std::string name_;
  Settings settings_;
  ModelCache cache_;
  std::string commit_;
  std::string offline_reason_;
};

}  // namespace gradatim::hub
