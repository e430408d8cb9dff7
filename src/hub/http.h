// One HTTP exchange at a time, over libcurl. The caller follows redirects, and so decides which
// servers see a token.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace gradatim::hub {

struct HttpRequest {
  std::string url;
  std::string token;
  std::chrono::seconds timeout;  // Of silence, not of the whole exchange.
  // Takes the body of a successful response, piece by piece. Without it, the request is a HEAD.
  std::function<void(std::string_view)> receive;
  std::int64_t offset = 0;  // Where in the body to start.
};

// Why an exchange did not end with a whole response.
enum class HttpFault : std::uint8_t {
  none,
  unreachable,  // No such host, no connection, or silence.
  dropped,      // The connection broke off.
  lasting,      // Another try would end alike, as with a bad certificate.
};

struct HttpResponse {
  // With a fault, `failure` describes it and the rest means nothing.
  HttpFault fault = HttpFault::none;
  std::string failure;
  int status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.
  std::string redirect;                        // An absolute URL, or empty.

  // Empty if the response has no such header.
  std::string header(const std::string& name) const;
  // Nothing unless the header is a whole number.
  std::optional<std::int64_t> count_header(const std::string& name) const;
};

// Honours the usual variables for proxies and certificate authorities.
HttpResponse send(const HttpRequest& request);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace gradatim::hub
