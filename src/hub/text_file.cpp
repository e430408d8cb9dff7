#include "hub/text_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::hub {
namespace {

bool nests_within(const nlohmann::json& value, int depth) {
  if (!value.is_structured()) return true;
  return depth > 0 && std::ranges::all_of(value, [&](const nlohmann::json& element) {
           return nests_within(element, depth - 1);
         });
}

}  // namespace

std::string read_text(const std::filesystem::path& path) {
  return TextDecoder(path.string()).decode(read_file(path), /*is_last=*/true);
}

nlohmann::json read_json(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer; run `git lfs pull` in its folder", path.string());
  }
  nlohmann::json value;
  try {
    value = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Skips the "[json.exception.parse_error.101] " that starts every message.
    const std::string_view message = error.what();
    fail("{} is not valid JSON: {:.300}", path.string(), message.substr(message.find(' ') + 1));
  }
  if (!value.is_object()) {
    fail("{} holds a JSON {}, where an object is expected", path.string(), value.type_name());
  }
  if (!nests_within(value, kMaxJsonDepth)) {
    fail("{} nests more than {} levels deep", path.string(), kMaxJsonDepth);
  }
  return value;
}

}  // namespace gradatim::hub
