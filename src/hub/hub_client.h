// The Hub's protocol for files: {endpoint}/{repository}/resolve/{revision}/{file}, and their list.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "hub/repo_id.h"
#include "hub/settings.h"

namespace gradatim::hub {

inline constexpr const char* kMainBranch = "main";

struct RemoteFile {
  RepoId repo;
  std::string revision;  // kMainBranch or a commit.
  std::string file;
};

// What the Hub says of a file.
struct Lookup {
  enum class Outcome : std::uint8_t { found, absent, rate_limited, failed };

  Outcome outcome = Outcome::failed;
  std::string commit;  // Empty on failure, and if a mirror omits it from a 404.
  std::string etag;
  std::optional<std::int64_t> size;
  std::string failure;  // The cause and the remedy.
};

// What to do when the Hub's quota of requests is used up, which can last for minutes.
enum class OnRateLimit : std::uint8_t { wait, report };

Lookup look_up(const Settings& settings, const RemoteFile& file,
               OnRateLimit on_rate_limit = OnRateLimit::wait);

// Every file of a commit, by path, each as huggingface_hub describes it in its cache.
nlohmann::json list_files(const Settings& settings, const RepoId& repo, const std::string& commit);

// Fetches the file that `found` describes, or the rest of it, and leaves nothing at `path` unless
// it has the right size and hash. Reports its progress on stderr.
void download(const Settings& settings, const RemoteFile& file, const Lookup& found,
              const std::filesystem::path& path);

}  // namespace gradatim::hub
