#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>

namespace gradatim {

// The whole file, or an Error that names it.
std::string read_file(const std::filesystem::path& path);

// Writes under a temporary name and renames, so that `path` is never seen half-written and a
// failure leaves what was there.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write);
// The same, through a stream.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);

}  // namespace gradatim
