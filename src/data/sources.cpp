#include "data/sources.h"

#include <glob.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "data/hub_source.h"
#include "hub/expand_path.h"

namespace gradatim::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWildcards = "*?[{";

bool is_on_disk(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

std::string trimmed(std::string_view item) {
  constexpr std::string_view kPadding = " \"'";
  item.remove_prefix(std::min(item.find_first_not_of(kPadding), item.size()));
  return std::string(item.substr(0, item.find_last_not_of(kPadding) + 1));
}

// The commas inside a glob's braces are its own.
std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char c : text) {
    depth += c == '{' ? 1 : c == '}' ? -1 : 0;
    if (c == ',' && depth <= 0) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  std::ranges::transform(items, items.begin(), trimmed);
  return items;
}

std::vector<fs::path> shell_glob(const std::string& pattern) {
  // A folder that cannot be listed would lose its files silently.
  const auto is_fatal = [](const char* /*folder*/, int error) { return error == EACCES ? 1 : 0; };
  glob_t found{};
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, is_fatal, &found);
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (status != 0 && status != GLOB_NOMATCH)
    fail("cannot read all the folders that {} searches; check their permissions", pattern);
  return paths;
}

std::string glob_escaped(const fs::path& path) {
  std::string escaped;
  for (const char c : path.native()) {
    if (c == '\\' || kWildcards.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// As a shell with globstar does: `**/` is any number of folders, and follows no link.
void expand_glob(const std::string& pattern, std::set<fs::path>& matches) {
  const std::size_t stars = ("/" + pattern).find("/**/");
  if (stars == std::string::npos) {
    for (fs::path& match : shell_glob(pattern)) matches.insert(std::move(match));
    return;
  }
  const std::string above = pattern.substr(0, stars);
  expand_glob(above + pattern.substr(stars + 3), matches);
  for (const fs::path& entry : shell_glob(above + "*")) {
    std::error_code unreadable;
    if (fs::is_directory(fs::symlink_status(entry, unreadable)))
      expand_glob(glob_escaped(entry) + "/" + pattern.substr(stars), matches);
  }
}

Source find_matches(const std::string& pattern, const PathFilter& is_excluded, Rules rules) {
  const fs::path root =
      fs::path(pattern.substr(0, pattern.find_first_of(kWildcards))).parent_path();
  const auto is_wanted = [&](const fs::path& match) {
    fs::path path = root;
    for (const fs::path& part : match.lexically_relative(root)) {
      path /= part;
      if (is_excluded(path)) return false;
    }
    return true;
  };
  std::set<fs::path> matches;
  expand_glob(pattern, matches);
  Source source{.folder = root};
  for (const fs::path& match : matches) {
    if (is_wanted(match))
      std::ranges::move(list_data_files(match, is_excluded, rules), back_inserter(source.files));
  }
  if (source.files.empty()) fail("no data file matches {}", pattern);
  return source;
}

}  // namespace

std::vector<std::string> split_list(const std::string& text) {
  if (text.empty()) return {};
  if (is_on_disk(text)) return {text};
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const bool is_json = json.is_array() && std::ranges::all_of(json, &nlohmann::json::is_string);
  const bool has_brackets = text.starts_with('[') && text.ends_with(']');
  std::vector<std::string> items =
      is_json ? json.get<std::vector<std::string>>()
              : split_at_commas(has_brackets ? text.substr(1, text.size() - 2) : text);
  std::erase(items, "");
  if (items.empty()) fail("the list {} names no data; name some, or leave the key out", text);
  for (std::string& item : items) {
    if (item.starts_with("~/")) item.replace(0, 1, hub::expand_path("~"));
  }
  return items;
}

Source find_source(const std::string& item, Use use, const PathFilter& is_excluded, Rules rules) {
  if (!is_on_disk(item) && names_hub_dataset(item)) return fetch_hub_dataset(item, use, rules);
  if (!is_on_disk(item) && item.find_first_of(kWildcards) != std::string::npos)
    return find_matches(item, is_excluded, rules);
  Source source{.files = list_data_files(item, is_excluded, rules)};
  if (fs::is_directory(item)) source.folder = item;
  return source;
}

}  // namespace gradatim::data
