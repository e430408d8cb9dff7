#include "hub/backoff.h"

#include <algorithm>

namespace gradatim::hub {
namespace {

constexpr int kMaxRetries = 6;
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr std::chrono::seconds kLongestPause{60};

bool may_pass(const HttpResponse& response) {
  if (response.fault != HttpFault::none) return response.fault != HttpFault::lasting;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

}  // namespace

std::optional<std::chrono::milliseconds> Backoff::pause_after(const HttpResponse& response) {
  if (!may_pass(response) || retries_ == kMaxRetries) return std::nullopt;
  const std::chrono::milliseconds doubled = kFirstPause * (1 << retries_++);
  const std::optional<std::int64_t> asked = response.count_header("retry-after");
  if (!asked) return doubled;
  return std::min(std::chrono::seconds{*asked}, kLongestPause);
}

}  // namespace gradatim::hub
