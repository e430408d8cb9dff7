#include "hub/backoff.h"

#include <algorithm>
#include <charconv>

namespace gradatim::hub {
namespace {

constexpr int kMaxRetries = 6;
constexpr std::chrono::milliseconds kFirstPause{250};
// Far beyond the Hub's windows, which last minutes.
constexpr std::chrono::seconds kLongestPause = std::chrono::hours{1};

bool may_pass(const HttpResponse& response) {
  if (response.fault != HttpFault::none) return response.fault != HttpFault::lasting;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

}  // namespace

std::optional<std::chrono::seconds> rate_limit_reset(const HttpResponse& response) {
  if (response.status != 429) return std::nullopt;
  // As in `"resolvers";r=0;t=55`: no requests remain, for 55 seconds.
  constexpr std::string_view kUsedUp = ";r=0;t=";
  std::string header = response.header("ratelimit");
  std::erase_if(header, [](char c) { return c == ' ' || c == '\t'; });
  const std::size_t at = header.find(kUsedUp);
  if (at == std::string::npos) return std::nullopt;
  std::int64_t seconds = -1;
  std::from_chars(header.data() + at + kUsedUp.size(), header.data() + header.size(), seconds);
  if (seconds < 0) return std::nullopt;
  return std::min(std::chrono::seconds{seconds}, kLongestPause);
}

std::optional<std::chrono::milliseconds> Backoff::pause_after(const HttpResponse& response) {
  if (!may_pass(response) || retries_ == kMaxRetries) return std::nullopt;
  const std::chrono::milliseconds doubled = kFirstPause * (1 << retries_++);
  // The header counts whole seconds, so up to one more may be left.
  if (const auto reset = rate_limit_reset(response)) return *reset + std::chrono::seconds{1};
  const std::optional<std::int64_t> asked = response.count_header("retry-after");
  if (!asked) return doubled;
  return std::min(std::chrono::seconds{*asked}, kLongestPause);
}

}  // namespace gradatim::hub
