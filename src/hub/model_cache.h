#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "hub/repo_id.h"

namespace gradatim::hub {

// One repository's folder in the Hugging Face cache. A data set's starts with datasets--.
//
//   models--OWNER--NAME/refs/main               the commit that the branch was last seen at
//                       blobs/ETAG              a file's contents
//                       snapshots/COMMIT/FILE   a link to a blob
//                       trees/COMMIT.json       lists the commit's files
//                       .no_exist/COMMIT/FILE   marks a file that the commit lacks
//
// Every entry appears whole or not at all, so readers need no lock. Downloads take turns by the
// lock that huggingface_hub takes, .locks/models--OWNER--NAME/ETAG.lock.
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, const RepoId& repo);

  std::optional<std::string> main_commit() const;
  std::optional<std::filesystem::path> find(const std::string& commit,
                                            const std::string& file) const;
  bool is_absent(const std::string& commit, const std::string& file) const;
  // As list_files gives it.
  std::optional<nlohmann::json> tree(const std::string& commit) const;

  // These only cache look-ups, and do nothing in a read-only cache.
  void note_main_commit(const std::string& commit) const;
  void note_absent(const std::string& commit, const std::string& file) const;
  void note_tree(const std::string& commit, const nlohmann::json& files) const;

  // Where a blob and its lock belong, in folders that exist.
  std::filesystem::path place_for_blob(const std::string& etag) const;
  std::filesystem::path place_for_lock(const std::string& etag) const;
  // Links a blob into a snapshot, and returns its path there.
  std::filesystem::path link(const std::filesystem::path& blob, const std::string& commit,
                             const std::string& file) const;

 private:
  std::filesystem::path folder_;
};

// Whether a commit or an etag is safe to use as a file's name.
bool is_cache_key(std::string_view key);

// Whether a file's name, which may come from a download, stays within its repository's folder.
bool stays_inside(const std::filesystem::path& file);

}  // namespace gradatim::hub
