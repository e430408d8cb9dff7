#include "hub/hub_client.h"

#include <fmt/format.h>

#include <charconv>
#include <ostream>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "hub/http.h"
#include "hub/model_cache.h"

namespace gradatim::hub {
namespace {

constexpr int kMaxRedirects = 10;
// Tries in a row that may bring nothing.
constexpr int kMaxAttempts = 3;
constexpr std::chrono::milliseconds kPause{250};

std::string url_of(const Settings& settings, const RemoteFile& file) {
  return fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, file.model, file.revision,
                     escape_path(file.file));
}

// Follows redirects. Only the Hub itself gets the token, never the servers that it points to.
HttpResponse follow(const Settings& settings, HttpRequest request) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    request.token = request.url.starts_with(settings.endpoint + "/") ? settings.token : "";
    HttpResponse response = send(request);
    if (response.redirect.empty()) return response;
    // The redirect to a large file's store describes the file, which is all that a HEAD is after.
    if (!request.receive && response.headers.contains("x-linked-size")) return response;
    if (request.url.starts_with("https:") && !response.redirect.starts_with("https:")) {
      return {.failure = "it redirects to an address that is not encrypted"};
    }
    request.url = response.redirect;
  }
  return {.failure = "it redirects too many times"};
}

bool is_busy(const HttpResponse& response) {
  return response.status == 429 || response.status >= 500;
}

std::string explain(const Settings& settings, const RemoteFile& file,
                    const HttpResponse& response) {
  if (!response.failure.empty()) {
    return fmt::format("the connection to {} failed: {}; check the network and any proxy",
                       settings.endpoint, response.failure);
  }
  if (response.header("x-error-code") == "GatedRepo") {
    return fmt::format("the model is gated; accept its terms at {}/{}, and set HF_TOKEN",
                       settings.endpoint, file.model);
  }
  // The Hub answers alike for a model that is missing and one that is private.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    return fmt::format(
        "no folder has this name, and {} offers no such model (HTTP {}); check the spelling, {}",
        settings.endpoint, response.status,
        settings.token.empty() ? "or set HF_TOKEN if the model is private"
                               : "and that your token is valid and may read it");
  }
  return fmt::format("{} answered HTTP {}; try again later", settings.endpoint, response.status);
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header("x-linked-etag");
  if (etag.empty()) etag = response.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<std::int64_t> size_of(const HttpResponse& response) {
  std::string text = response.header("x-linked-size");
  if (text.empty()) text = response.header("content-length");
  std::int64_t size = -1;
  std::from_chars(text.data(), text.data() + text.size(), size);
  if (size < 0) return std::nullopt;
  return size;
}

// One line on stderr, with a percentage if that is a terminal.
class Progress {
 public:
  Progress(const RemoteFile& file, std::int64_t size)
      : label_(fmt::format("Downloading {} of {}", file.file, file.model)), size_(size) {
    if (size >= 100'000) label_ += fmt::format(" ({:.1f} MB)", static_cast<double>(size) / 1e6);
    fmt::print(stderr, "{}{}", label_, live_ ? "" : "\n");
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (live_) std::fputc('\n', stderr);
  }

  void show(std::int64_t received) {
    if (!live_ || size_ == 0 || received * 100 / size_ == percent_) return;
    percent_ = received * 100 / size_;
    fmt::print(stderr, "\r{} {}%", label_, percent_);
  }

 private:
  std::string label_;
  std::int64_t size_;
  std::int64_t percent_ = -1;
  bool live_ = os::stderr_is_terminal();
};

}  // namespace

Lookup look_up(const Settings& settings, const RemoteFile& file) {
  const HttpRequest request = {.url = url_of(settings, file), .timeout = settings.lookup_timeout};
  HttpResponse response = follow(settings, request);
  for (int attempt = 1; attempt < kMaxAttempts && is_busy(response); ++attempt) {
    std::this_thread::sleep_for(kPause * attempt);
    response = follow(settings, request);
  }

  std::string commit = response.header("x-repo-commit");
  if (!is_cache_key(commit)) commit.clear();
  // A 404 is about the file once the commit, and so the model, is known to exist.
  if (response.status == 404 && (!commit.empty() || file.revision != kMainBranch)) {
    return {.outcome = Lookup::Outcome::absent, .commit = commit};
  }
  if (response.status != 200 && response.redirect.empty()) {
    return {.failure = explain(settings, file, response)};
  }
  const std::string etag = etag_of(response);
  if (commit.empty() || !is_cache_key(etag)) {
    return {.failure = fmt::format("{} does not answer as the Hub does, with a commit and an ETag; "
                                   "check HF_ENDPOINT and any proxy",
                                   settings.endpoint)};
  }
  return {
      .outcome = Lookup::Outcome::found, .commit = commit, .etag = etag, .size = size_of(response)};
}

void download(const Settings& settings, const RemoteFile& file, std::optional<std::int64_t> size,
              const std::filesystem::path& path) {
  const auto give_up = [&](const std::string& reason) {
    fail("cannot download {} of '{}': {}", file.file, file.model, reason);
  };
  Progress progress(file, size.value_or(0));
  write_file(path, [&](std::ostream& out) {
    std::int64_t received = 0;
    HttpRequest request = {.url = url_of(settings, file), .timeout = settings.download_timeout};
    request.receive = [&](std::string_view bytes) {
      received += std::ssize(bytes);
      if (size && received > *size) give_up(fmt::format("it is longer than its {} bytes", *size));
      if (!(out << bytes)) {
        give_up(fmt::format("cannot write to {}; free some space, or set HF_HUB_CACHE",
                            path.parent_path().string()));
      }
      progress.show(received);
    };

    for (int attempt = 1;; ++attempt) {
      request.offset = received;
      const HttpResponse response = follow(settings, request);
      if (response.status / 100 == 2) break;
      if (received > request.offset) attempt = 0;
      const bool may_pass = !response.failure.empty() || is_busy(response);
      if (!may_pass) give_up(fmt::format("the server answered HTTP {}", response.status));
      if (attempt == kMaxAttempts) give_up(explain(settings, file, response));
      std::this_thread::sleep_for(kPause * attempt);
    }
    if (size && received != *size) {
      give_up(fmt::format("only {} of its {} bytes arrived; try again", received, *size));
    }
  });
}

}  // namespace gradatim::hub
