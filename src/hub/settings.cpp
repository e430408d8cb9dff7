#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/os.h"
#include "hub/expand_path.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

bool is_on(const char* variable) {
  std::string value = os::environment(variable).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Tildes and variables reach us unexpanded from .env files and container definitions.
std::optional<fs::path> path_in(const char* variable) {
  const std::optional<std::string> value = os::environment(variable);
  if (!value) return std::nullopt;
  return expand_path(*value);
}

fs::path under_home(const char* name) {
  const fs::path home = path_in("HF_HOME").value_or(
      path_in("XDG_CACHE_HOME").value_or(expand_path("~/.cache")) / "huggingface");
  // huggingface_hub expands this a second time, so a variable's value may hold another.
  return expand_path((home / name).string());
}

fs::path find_cache() {
  if (auto folder = path_in("HF_HUB_CACHE")) return *folder;
  if (auto folder = path_in("HUGGINGFACE_HUB_CACHE")) return *folder;
  fs::path folder = under_home("hub");
  if (*folder.begin() == "~") fail("there is no home folder to keep models in; set HF_HOME");
  return folder;
}

std::string find_endpoint() {
  std::string url = os::environment("HF_ENDPOINT").value_or("https://huggingface.co");
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail("HF_ENDPOINT is '{}', but must start with https:// or http://", url);
  }
  url.erase(url.find_last_not_of('/') + 1);
  return url;
}

// Tokens are pasted with line ends, which have no place in an HTTP header.
std::string without_spaces(std::string token) {
  std::erase_if(token, [](unsigned char c) { return std::isspace(c) != 0; });
  return token;
}

std::string find_token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = without_spaces(
      os::environment("HF_TOKEN").value_or(os::environment("HUGGING_FACE_HUB_TOKEN").value_or("")));
  if (!token.empty()) return token;
  const fs::path file = path_in("HF_TOKEN_PATH").value_or(under_home("token"));
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) ? without_spaces(read_text(file)) : "";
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
          .offline =
              is_on(os::environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE"),
          .lookup_timeout = timeout_in("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout_in("HF_HUB_DOWNLOAD_TIMEOUT")};
}

bool Settings::is_on_hub(std::string_view url) const { return url.starts_with(endpoint + "/"); }

std::string Settings::token_for(std::string_view url) const { return is_on_hub(url) ? token : ""; }

}  // namespace gradatim::hub
