#include "hub/remote_repository.h"

#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/os.h"
#include "hub/hub_client.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

// Some clusters' file systems have no locks. The hash still keeps damage out of the cache there.
std::unique_ptr<os::FileLock> take_turn(const ModelCache& cache, const std::string& etag,
                                        const std::string& file) {
  const fs::path lock = cache.place_for_lock(etag);
  try {
    return std::make_unique<os::FileLock>(
        lock, [&] { fmt::print(stderr, "Waiting for another process to download {}\n", file); });
  } catch (const Error& error) {
    fmt::print(stderr, "Other processes may download {} too: {}\n", file, error.what());
    return nullptr;
  }
}

bool is_whole(const fs::path& blob, const Lookup& lookup) {
  std::error_code missing;
  const std::uintmax_t size = fs::file_size(blob, missing);
  return !missing && (!lookup.size || std::cmp_equal(size, *lookup.size));
}

}  // namespace

RemoteRepository::RemoteRepository(RepoId repo, Settings settings)
    : repo_(std::move(repo)), settings_(std::move(settings)), cache_(settings_.cache, repo_) {
  if (settings_.offline) {
    go_offline("HF_HUB_OFFLINE forbids downloads, and " + settings_.cache.string() + " lacks it");
    return;
  }
  // The response for any file names the commit.
  const std::optional<std::string> cached = cache_.main_commit();
  const Lookup lookup =
      look_up(settings_, {repo_, kMainBranch, repo_.is_model() ? "config.json" : "README.md"},
              cached ? OnRateLimit::report : OnRateLimit::wait);
  if (cached && lookup.outcome == Lookup::Outcome::rate_limited) {
    // Only a file that the cache lacks is worth the wait.
    fmt::print(stderr, "Using the cached copy of {}: the Hub's rate limit is reached\n",
               repo_.name);
    commit_ = *cached;
    return;
  }
  if (lookup.outcome == Lookup::Outcome::failed) {
    go_offline(lookup.failure);
    fmt::print(stderr, "Using the cached copy of {}: {}\n", repo_.name, lookup.failure);
    return;
  }
  commit_ = lookup.commit;
}

std::optional<fs::path> RemoteRepository::find(const std::string& file) const {
  std::optional<fs::path> path = cache_.find(commit_, file);
  if (!offline_reason_.empty()) return path;
  if (!path && !cache_.is_absent(commit_, file)) path = fetch(file);
  // Keep the ref on the old commit until this one has a cached file, so that offline use still
  // works.
  if (path) cache_.note_main_commit(commit_);
  return path;
}

fs::path RemoteRepository::get(const std::string& file) const {
  if (auto path = find(file)) return *path;
  if (!offline_reason_.empty())
    fail("cannot get {} of '{}': {}", file, repo_.name, offline_reason_);
  fail("the {} '{}' has no {}", repo_.noun(), repo_.name, file);
}

std::vector<std::string> RemoteRepository::list() const {
  std::optional<nlohmann::json> files = cache_.tree(commit_);
  if (!files) {
    // The files in the cache may be only some of them.
    if (!offline_reason_.empty())
      fail("cannot list the files of '{}': {}", repo_.name, offline_reason_);
    files.emplace(list_files(settings_, repo_, commit_));
    cache_.note_tree(commit_, *files);
  }
  std::vector<std::string> names;
  for (const auto& [name, description] : files->items()) {
    if (!stays_inside(name)) fail("'{}' lists '{}', outside its folder", repo_.name, name);
    names.push_back(name);
  }
  return names;
}

void RemoteRepository::go_offline(const std::string& reason) {
  const std::optional<std::string> commit = cache_.main_commit();
  if (!commit) {
    fail("cannot find the {} '{}': {}", repo_.is_model() ? "model" : "file, folder or data set",
         repo_.name, reason);
  }
  commit_ = *commit;
  offline_reason_ = reason;
}

std::optional<fs::path> RemoteRepository::fetch(const std::string& file) const {
  const RemoteFile remote = {repo_, commit_, file};
  const Lookup lookup = look_up(settings_, remote);
  if (lookup.outcome == Lookup::Outcome::failed) {
    fail("cannot get {} of '{}': {}", file, repo_.name, lookup.failure);
  }
  if (lookup.outcome == Lookup::Outcome::absent) {
    // A mirror's 404 without a commit may be temporary, so it is not cached.
    if (lookup.commit == commit_) cache_.note_absent(commit_, file);
    return std::nullopt;
  }

  const std::unique_ptr<os::FileLock> turn = take_turn(cache_, lookup.etag, file);
  if (auto path = cache_.find(commit_, file)) return path;
  // Commits share the blobs of the files that did not change.
  const fs::path blob = cache_.place_for_blob(lookup.etag);
  try {
    if (!is_whole(blob, lookup)) download(settings_, remote, lookup, blob);
  } catch (const Error&) {
    // With no lock, another process may have finished the file, and moved it from under this one.
    if (!is_whole(blob, lookup)) throw;
  }
  return cache_.link(blob, commit_, file);
}

}  // namespace gradatim::hub
