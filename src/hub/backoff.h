#pragma once

#include <chrono>
#include <optional>

#include "hub/http.h"

namespace gradatim::hub {

// How long until the Hub's quota of requests is renewed, if the response says that it is used up.
std::optional<std::chrono::seconds> rate_limit_reset(const HttpResponse& response);

// Decides whether a request that failed is worth another try, and when.
class Backoff {
 public:
  // The pause before the next try; nothing if the fault is permanent or the tries have run out.
  // Each pause is twice the last, unless the server asks for another.
  std::optional<std::chrono::milliseconds> pause_after(const HttpResponse& response);

 private:
  int retries_ = 0;
};

}  // namespace gradatim::hub
