// The Hub's ETag for a file is its hash: SHA-256 for one in Git LFS, and git's SHA-1 for the rest.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gradatim::hub {

// False for the ETags of some mirrors, which say nothing of the contents.
bool is_hash(std::string_view etag);

// The file's hash, of the same kind as `etag`.
std::string hash_like(std::string_view etag, const std::filesystem::path& file);

}  // namespace gradatim::hub
