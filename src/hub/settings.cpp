#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/os.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

bool is_on(const char* variable) {
  std::string value = os::environment(variable).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// A tilde reaches us unexpanded from .env files and container definitions.
std::optional<fs::path> path_in(const char* variable) {
  const std::optional<std::string> value = os::environment(variable);
  const std::optional<std::string> home = os::environment("HOME");
  if (value && home && (*value == "~" || value->starts_with("~/"))) return *home + value->substr(1);
  return value;
}

std::optional<fs::path> under_home(const char* name) {
  if (const auto home = path_in("HF_HOME")) return *home / name;
  if (const auto caches = os::cache_home()) return *caches / "huggingface" / name;
  return std::nullopt;
}

fs::path find_cache() {
  if (auto folder = path_in("HF_HUB_CACHE")) return *folder;
  if (auto folder = path_in("HUGGINGFACE_HUB_CACHE")) return *folder;
  if (auto folder = under_home("hub")) return *folder;
  fail("there is no home folder to keep models in; set HF_HOME");
}

std::string find_endpoint() {
  std::string url = os::environment("HF_ENDPOINT").value_or("https://huggingface.co");
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail("HF_ENDPOINT is '{}', but must start with https:// or http://", url);
  }
  url.erase(url.find_last_not_of('/') + 1);
  return url;
}

std::string find_token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = os::environment("HF_TOKEN").value_or("");
  if (token.empty()) {
    std::optional<fs::path> file = path_in("HF_TOKEN_PATH");
    if (!file) file = under_home("token");
    std::error_code unreadable;
    if (file && fs::is_regular_file(*file, unreadable)) token = read_text(*file);
  }
  // Tokens are pasted with line ends, which have no place in an HTTP header.
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

std::chrono::seconds timeout_in(const char* variable) {
  constexpr std::chrono::seconds kDefault{10};
  // People write huge numbers for "never", and libcurl refuses those.
  constexpr std::chrono::seconds kLongest = std::chrono::days{1};
  const std::string text = os::environment(variable).value_or("0");
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 0) {
    fail("{} is '{}', but must be a whole number of seconds", variable, text);
  }
  return count == 0 ? kDefault : std::min(std::chrono::seconds{count}, kLongest);
}

}  // namespace

Settings Settings::from_environment() {
  return {.cache = find_cache(),
          .endpoint = find_endpoint(),
          .token = find_token(),
          .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
          .lookup_timeout = timeout_in("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT")};
}

std::string Settings::token_for(std::string_view url) const {
  return url.starts_with(endpoint + "/") ? token : "";
}

}  // namespace gradatim::hub
