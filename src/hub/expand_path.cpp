#include "hub/expand_path.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/os.h"

namespace gradatim::hub {
namespace {

// With no name, that of the user who runs us.
std::optional<std::string> home_of(const std::string& user) {
  if (auto home = os::environment("HOME"); home && user.empty()) return home;
  const passwd* account = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  if (account == nullptr) return std::nullopt;
  return account->pw_dir;
}

std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::optional<std::string> home = home_of(path.substr(1, end - 1));
  return home ? *home + path.substr(end) : path;
}

std::string expand_variables(std::string_view path) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string expanded;
  for (std::size_t at = path.find('$'); at != std::string_view::npos; at = path.find('$')) {
    expanded += path.substr(0, at);
    path.remove_prefix(at + 1);
    const bool is_braced = path.starts_with('{') && path.find('}') != std::string_view::npos;
    const std::string name =
        is_braced ? std::string(path.substr(1, path.find('}') - 1))
                  : std::string(path.begin(), std::ranges::find_if_not(path, is_in_name));
    const std::string written(path.substr(0, name.size() + (is_braced ? 2 : 0)));
    // Here an empty variable is set, unlike in os::environment.
    const char* value = std::getenv(name.c_str());
    expanded += value != nullptr ? value : "$" + written;
    path.remove_prefix(written.size());
  }
  return expanded.append(path);
}

}  // namespace

std::string expand_path(const std::string& path) { return expand_variables(expand_user(path)); }

}  // namespace gradatim::hub
