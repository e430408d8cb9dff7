#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace gradatim::hub {

// Where the Hub and its cache are, and how to reach them.
struct Settings {
  // Reads the variables that huggingface_hub reads, with the same defaults.
  static Settings from_environment();

  // Whether `url` lies under the endpoint, and so has its scheme, host and port.
  bool is_on_hub(std::string_view url) const;
  // The token for an address on the Hub, and else nothing.
  std::string token_for(std::string_view url) const;

  std::filesystem::path cache;
  std::string endpoint;  // With no slash at its end.
  std::string token;     // Empty for none.
  bool offline = false;
  // How long a server may stay silent.
  std::chrono::seconds lookup_timeout;
  std::chrono::seconds download_timeout;
};

}  // namespace gradatim::hub
