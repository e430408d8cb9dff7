#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>

namespace gradatim {

// The whole file, or an Error that names it.
std::string read_file(const std::filesystem::path& path);

// Throws if `path` exists: nothing that saves a model overwrites another.
void refuse_to_replace(const std::filesystem::path& path);

// Writes under a temporary name and renames, so that `path` is never seen half-written and a
// failure leaves what was there. The new file has the permissions of the old.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write);
// Whether the contents reach the disk before the name does, so that a crash cannot lose both files.
enum class Durable : bool { no, yes };
// The same, through a stream.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write,
                Durable durable = Durable::no);

}  // namespace gradatim
