#include "hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/os.h"

namespace gradatim::hub {
namespace {

// Prefer the system's certificate authorities: they include those that an administrator added, and
// an installed tree does not ship libcurl's.
std::optional<std::string> find_authorities() {
  for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (auto bundle = os::environment(variable)) return bundle;
  }
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code unreadable;
    if (std::filesystem::exists(bundle, unreadable)) return bundle;
  }
  return std::nullopt;
}

HttpFault fault_of(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT: return HttpFault::unreachable;
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return HttpFault::dropped;
    default: return HttpFault::lasting;
  }
}

std::string remedy_for(CURLcode code) {
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return "install the system's certificate authorities, or set SSL_CERT_FILE to a file of them";
  }
  return "check the network and any proxy";
}

class Exchange {
 public:
  explicit Exchange(const HttpRequest& request) : request_(request) {
    if (!curl_) fail("cannot start libcurl");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, fmt::format("gradatim/{}", version()).c_str());
    set(CURLOPT_ERRORBUFFER, failure_.data());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.timeout.count()));
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout.count()));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    // Sizes in headers are then those of the file.
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
    if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
    set(CURLOPT_WRITEFUNCTION, &Exchange::on_data);
    set(CURLOPT_WRITEDATA, this);
    if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    set_authorities();
  }

  HttpResponse run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    if (code != CURLE_OK) {
      const char* cause = failure_[0] != '\0' ? failure_.data() : curl_easy_strerror(code);
      return {.fault = fault_of(code), .failure = fmt::format("{}; {}", cause, remedy_for(code))};
    }
    const char* redirect = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &redirect);
    return {
        .status = status(), .headers = headers(), .redirect = redirect != nullptr ? redirect : ""};
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    if (code != CURLE_OK) fail("cannot request {}: {}", request_.url, curl_easy_strerror(code));
  }

  // libcurl reads the proxy variables itself, but not those for certificates.
  void set_authorities() {
    if (const auto bundle = find_authorities()) {
      set(CURLOPT_CAINFO, bundle->c_str());
      set(CURLOPT_PROXY_CAINFO, bundle->c_str());
    }
    if (const auto folder = os::environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
  }

  int status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  std::map<std::string, std::string> headers() const {
    std::map<std::string, std::string> headers;
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      headers.emplace(std::move(name), header->value);
    }
    return headers;
  }

  void deliver(std::string_view bytes) {
    if (status() / 100 != 2) return;
    // A server that does not know ranges sends the body from its start.
    if (status() != 206) {
      const std::int64_t unwanted = std::min(request_.offset - skipped_, std::ssize(bytes));
      bytes.remove_prefix(unwanted);
      skipped_ += unwanted;
    }
    request_.receive(bytes);
  }

  // An exception must not unwind through libcurl, so it waits in `thrown_`.
  static std::size_t on_data(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      exchange.deliver({data, size});
      return size;
    } catch (...) {
      exchange.thrown_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  const HttpRequest& request_;
  std::int64_t skipped_ = 0;
  std::array<char, CURL_ERROR_SIZE> failure_{};
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<std::int64_t> HttpResponse::count_header(const std::string& name) const {
  const std::string text = header(name);
  std::int64_t count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) return std::nullopt;
  return count;
}

HttpResponse send(const HttpRequest& request) { return Exchange(request).run(); }

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) ||
                       std::string_view("/-._~").find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace gradatim::hub
