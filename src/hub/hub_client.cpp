#include "hub/hub_client.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <regex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/units.h"
#include "hub/backoff.h"
#include "hub/etag.h"
#include "hub/http.h"
#include "hub/model_cache.h"
#include "hub/partial_file.h"
#include "hub/progress_bar.h"

namespace gradatim::hub {
namespace {

constexpr int kMaxRedirects = 10;

std::string url_of(const Settings& settings, const RemoteFile& file) {
  return fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, file.repo.url_path(), file.revision,
                     escape_path(file.file));
}

HttpResponse bad_redirect(std::string_view how) {
  return {.fault = HttpFault::lasting,
          .failure = fmt::format("it redirects {}; check HF_ENDPOINT and any proxy", how)};
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = response.header("x-linked-etag");
  if (etag.empty()) etag = response.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// The redirect to a file's store describes the file, which the store itself cannot do.
bool describes_file(const Settings& settings, const HttpResponse& redirect) {
  return redirect.headers.contains("x-linked-size") ||
         (!settings.is_on_hub(redirect.redirect) && redirect.headers.contains("x-repo-commit") &&
          !etag_of(redirect).empty());
}

// Follows redirects. Only the Hub itself gets the token, never the servers that it points to.
HttpResponse follow(const Settings& settings, HttpRequest request) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    request.token = settings.token_for(request.url);
    HttpResponse response = send(request);
    if (response.redirect.empty()) return response;
    if (!request.receive && describes_file(settings, response)) return response;
    if (request.url.starts_with("https:") && !response.redirect.starts_with("https:")) {
      return bad_redirect("to an address that is not encrypted");
    }
    request.url = response.redirect;
  }
  return bad_redirect("too many times");
}

// Returns false if the request is not worth another try.
bool wait_to_retry(Backoff& backoff, const RemoteFile& file, const HttpResponse& response) {
  const std::optional<std::chrono::milliseconds> pause = backoff.pause_after(response);
  if (!pause) return false;
  fmt::print(stderr, "Asking for {} again in {:g} s: {}\n", file.file,
             std::chrono::duration<double>(*pause).count(),
             response.fault != HttpFault::none
                 ? "the connection failed"
                 : fmt::format("the server answered HTTP {}", response.status));
  std::this_thread::sleep_for(*pause);
  return true;
}

std::string explain(const Settings& settings, const RemoteFile& file,
                    const HttpResponse& response) {
  if (response.fault != HttpFault::none) {
    return fmt::format("the connection to {} failed: {}", settings.endpoint, response.failure);
  }
  if (response.header("x-error-code") == "GatedRepo") {
    return fmt::format("the {} is gated; accept its terms at {}/{}, and set HF_TOKEN",
                       file.repo.noun(), settings.endpoint, file.repo.url_path());
  }
  // The Hub answers alike for a model that is missing and one that is private.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    return fmt::format(
        "no {} has this name, and {} offers no such {} (HTTP {}); check the spelling, {}",
        file.repo.is_model() ? "folder" : "file or folder", settings.endpoint, file.repo.noun(),
        response.status,
        settings.token.empty()
            ? fmt::format("or set HF_TOKEN if the {} is private", file.repo.noun())
            : "and that your token is valid and may read it");
  }
  return fmt::format("{} answered HTTP {}; try again later", settings.endpoint, response.status);
}

std::optional<std::int64_t> size_of(const HttpResponse& response) {
  const std::optional<std::int64_t> linked = response.count_header("x-linked-size");
  // A redirect's own length is that of its message.
  return linked || !response.redirect.empty() ? linked : response.count_header("content-length");
}

[[noreturn]] void give_up(const RemoteFile& file, const std::string& reason) {
  fail("cannot download {} of '{}': {}", file.file, file.repo.name, reason);
}

// Announces a transfer, and shows how far it has come.
class DownloadProgress {
 public:
  // An earlier run left `held` bytes.
  DownloadProgress(const RemoteFile& file, std::optional<std::int64_t> size, std::int64_t held)
      : size_(size.value_or(0)), held_at_start_(held) {
    bar_.note(fmt::format("Downloading {} of {}{}{}", file.file, file.repo.name,
                          size ? " (" + in_units(*size) + ")" : "",
                          held > 0 ? ", resuming after " + in_units(held) : ""));
  }

  void update(std::int64_t held) {
    if (!bar_.is_due() && !(bar_.is_drawn() && held == size_)) return;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const auto rate =
        static_cast<std::int64_t>(static_cast<double>(held - held_at_start_) / seconds);
    const std::string status = fmt::format("{} at {}/s", in_units(held), in_units(rate));
    if (size_ == 0) return bar_.show(0, status);
    bar_.show(static_cast<double>(held) / static_cast<double>(size_),
              fmt::format("{:3}%  {}", held * 100 / size_, status));
  }
  void end_line() { bar_.end_line(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::int64_t size_, held_at_start_;
  Clock::time_point start_ = Clock::now();
  ProgressBar bar_{std::chrono::seconds(10)};
};

// Adds to `partial` until the server has no more to send.
void receive_rest(const Settings& settings, const RemoteFile& file,
                  std::optional<std::int64_t> size, PartialFile& partial) {
  DownloadProgress progress(file, size, partial.size());
  HttpRequest request = {.url = url_of(settings, file), .timeout = settings.download_timeout};
  request.receive = [&](std::string_view bytes) {
    if (size && partial.size() + std::ssize(bytes) > *size) {
      partial.discard();
      give_up(file, fmt::format("it is longer than its {} bytes; check any proxy", *size));
    }
    partial.append(bytes);
    progress.update(partial.size());
  };

  for (Backoff backoff; !size || partial.size() < *size;) {
    request.offset = partial.size();
    const HttpResponse response = follow(settings, request);
    // 416 says that nothing lies past the offset.
    if (response.status / 100 == 2 || response.status == 416) return;
    progress.end_line();
    // Only tries that receive no bytes count against the limit.
    if (partial.size() > request.offset) backoff = {};
    if (wait_to_retry(backoff, file, response)) continue;
    give_up(file, response.fault != HttpFault::none
                      ? explain(settings, file, response)
                      : fmt::format("the server answered HTTP {}; try again", response.status));
  }
}

// What is wrong with the bytes that arrived, or nothing.
std::optional<std::string> find_damage(const PartialFile& partial, const Lookup& expected) {
  if (expected.size && partial.size() != *expected.size) {
    return fmt::format("{} bytes arrived instead of {}", partial.size(), *expected.size);
  }
  if (!is_hash(expected.etag)) return std::nullopt;
  const std::string hash = hash_like(expected.etag, partial.path());
  if (hash == expected.etag) return std::nullopt;
  return fmt::format("its hash is {} instead of {}", hash, expected.etag);
}

// Returns the address of the next page, or an empty one.
std::string fetch_page(const Settings& settings, const RepoId& repo, const std::string& url,
                       std::string& body) {
  const RemoteFile listing = {.repo = repo, .file = "the list of files"};
  const HttpRequest request = {.url = url,
                               .timeout = settings.lookup_timeout,
                               .receive = [&](std::string_view bytes) { body += bytes; }};
  for (Backoff backoff;;) {
    body.clear();
    const HttpResponse response = follow(settings, request);
    if (response.status == 200) {
      static const std::regex kNext(R"(<([^>]*)>[^<]*\brel="?next\b)");
      const std::string links = response.header("link");
      std::smatch next;
      if (!std::regex_search(links, next, kNext)) return {};
      // A mirror may pass on the Hub's own link, of which only the query says where to go on.
      const std::string link = next[1];
      return url.substr(0, url.find('?')) + link.substr(std::min(link.find('?'), link.size()));
    }
    if (!wait_to_retry(backoff, listing, response))
      give_up(listing, explain(settings, listing, response));
  }
}

nlohmann::json as_cached(const nlohmann::json& entry) {
  nlohmann::json file = {{"size", entry.at("size")}, {"blob_id", entry.at("oid")}};
  if (const auto lfs = entry.find("lfs"); lfs != entry.end() && !lfs->is_null())
    file.update({{"lfs_sha256", lfs->at("oid")}, {"lfs_size", lfs->at("size")}});
  if (entry.contains("xetHash")) file["xet_hash"] = entry["xetHash"];
  return file;
}

}  // namespace

nlohmann::json list_files(const Settings& settings, const RepoId& repo, const std::string& commit) {
  nlohmann::json files = nlohmann::json::object();
  std::string url = fmt::format("{}/api/{}/{}/tree/{}?recursive=true", settings.endpoint,
                                repo.plural(), repo.name, commit);
  const auto refuse = [&] {
    fail(
        "cannot list the files of '{}': {} does not answer as the Hub does; check HF_ENDPOINT and "
        "any proxy",
        repo.name, settings.endpoint);
  };
  for (std::set<std::string> seen; !url.empty();) {
    if (!seen.insert(url).second) refuse();
    std::string body;
    url = fetch_page(settings, repo, url, body);
    try {
      for (const nlohmann::json& entry : nlohmann::json::parse(body)) {
        if (entry.at("type") == "file")
          files[entry.at("path").get<std::string>()] = as_cached(entry);
      }
    } catch (const nlohmann::json::exception&) {
      refuse();
    }
  }
  return files;
}

Lookup look_up(const Settings& settings, const RemoteFile& file, OnRateLimit on_rate_limit) {
  const HttpRequest request = {.url = url_of(settings, file), .timeout = settings.lookup_timeout};
  HttpResponse response = follow(settings, request);
  for (Backoff backoff;; response = follow(settings, request)) {
    // Resolving the branch is a run's first request. With no network it should fail at once.
    if (file.revision == kMainBranch && response.fault == HttpFault::unreachable) break;
    if (on_rate_limit == OnRateLimit::report && rate_limit_reset(response))
      return {.outcome = Lookup::Outcome::rate_limited};
    if (!wait_to_retry(backoff, file, response)) break;
  }

  std::string commit = response.header("x-repo-commit");
  if (!is_cache_key(commit)) commit.clear();
  // Once the commit is known to exist, a 404 means that the file is missing, not the model.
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

void download(const Settings& settings, const RemoteFile& file, const Lookup& found,
              const std::filesystem::path& path) {
  PartialFile partial(path);
  // The damage may be in an earlier run's partial download, so retry once from the start.
  for (bool is_first = true;; is_first = false) {
    receive_rest(settings, file, found.size, partial);
    const std::optional<std::string> damage = find_damage(partial, found);
    if (!damage) break;
    partial.discard();
    if (!is_first) give_up(file, *damage + "; check HF_ENDPOINT, any proxy and the disk");
    fmt::print(stderr, "Discarding {}: {}\n", file.file, *damage);
  }
  if (!is_hash(found.etag)) {
    fmt::print(stderr, "Cannot verify {}: {} gives no hash for it\n", file.file, settings.endpoint);
  }
  partial.commit();
}

}  // namespace gradatim::hub
