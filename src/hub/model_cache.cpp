#include "hub/model_cache.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kTreeFormat = 1;

std::string folder_name(const RepoId& repo) {
  std::string name = repo.name;
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
    name.replace(slash, 1, "--");
  }
  return repo.plural() + "--" + name;
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    fail("cannot create {}: {}; set HF_HUB_CACHE to a folder that you can write", folder.string(),
         error.message());
  }
}

bool try_to_write(const fs::path& path, const std::string& text) {
  try {
    make_folder(path.parent_path());
    write_file(path, [&](std::ostream& out) { out << text; });
    return true;
  } catch (const Error&) {
    return false;
  }
}

// False for a link whose blob is gone.
bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const RepoId& repo)
    : folder_(root / folder_name(repo)) {}

std::optional<std::string> ModelCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  if (!is_cache_key(commit)) return std::nullopt;
  return commit;
}

std::optional<fs::path> ModelCache::find(const std::string& commit, const std::string& file) const {
  fs::path path = folder_ / "snapshots" / commit / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

bool ModelCache::is_absent(const std::string& commit, const std::string& file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

std::optional<nlohmann::json> ModelCache::tree(const std::string& commit) const {
  auto tree = nlohmann::json::parse(std::ifstream(folder_ / "trees" / (commit + ".json")), nullptr,
                                    /*allow_exceptions=*/false);
  if (!tree.is_object() || tree["format_version"] != kTreeFormat || !tree["files"].is_object())
    return std::nullopt;
  return std::optional<nlohmann::json>(std::in_place, std::move(tree["files"]));
}

void ModelCache::note_tree(const std::string& commit, const nlohmann::json& files) const {
  const nlohmann::json tree = {{"format_version", kTreeFormat}, {"files", files}};
  try_to_write(folder_ / "trees" / (commit + ".json"), tree.dump());
}

void ModelCache::note_main_commit(const std::string& commit) const {
  if (main_commit() != commit) try_to_write(folder_ / "refs" / "main", commit);
}

void ModelCache::note_absent(const std::string& commit, const std::string& file) const {
  try_to_write(folder_ / ".no_exist" / commit / file, "");
}

fs::path ModelCache::place_for_blob(const std::string& etag) const {
  make_folder(folder_ / "blobs");
  return folder_ / "blobs" / etag;
}

fs::path ModelCache::place_for_lock(const std::string& etag) const {
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  make_folder(locks);
  return locks / (etag + ".lock");
}

fs::path ModelCache::link(const fs::path& blob, const std::string& commit,
                          const std::string& file) const {
  fs::path path = folder_ / "snapshots" / commit / file;
  make_folder(path.parent_path());
  std::error_code error;
  if (fs::is_symlink(path, error) && !is_file(path)) fs::remove(path, error);
  // Relative, so that the cache can be moved.
  fs::create_symlink(blob.lexically_relative(path.parent_path()), path, error);
  if (is_file(path)) return path;

  // On a file system with no links, the snapshot holds the file itself.
  fs::rename(blob, path, error);
  if (error) fail("cannot write {}: {}", path.string(), error.message());
  return path;
}

bool is_cache_key(std::string_view key) {
  constexpr std::size_t kLongest = 128;
  return !key.empty() && key.size() <= kLongest && std::ranges::all_of(key, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  });
}

bool stays_inside(const fs::path& file) {
  return !file.empty() && file.is_relative() && file.native().find('\0') == std::string::npos &&
         std::find(file.begin(), file.end(), "..") == file.end();
}

}  // namespace gradatim::hub
