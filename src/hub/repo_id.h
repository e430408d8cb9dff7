#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradatim::hub {

// A repository on the Hub. Models and data sets have separate names.
struct RepoId {
  enum class Kind : std::uint8_t { model, dataset };

  std::string name;
  Kind kind = Kind::model;

  bool is_model() const { return kind == Kind::model; }
  // For messages.
  std::string_view noun() const { return is_model() ? "model" : "data set"; }
  // As the API and the cache spell the kind.
  std::string plural() const { return is_model() ? "models" : "datasets"; }
  // Below the endpoint.
  std::string url_path() const { return is_model() ? name : "datasets/" + name; }
};

// NAME or OWNER/NAME, by the Hub's rules.
bool is_hub_name(std::string_view name);

}  // namespace gradatim::hub
