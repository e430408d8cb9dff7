// Reading JSON that may be anything, with errors that name the place, such as "state[3].shape".
#pragma once

#include <nlohmann/json.hpp>

namespace gradatim {

// Throws unless `text` is JSON that nests at most `max_depth` deep.
nlohmann::json parse_json(std::string_view text, int max_depth);

// A part of a document, which must outlive it.
class JsonField {
 public:
  explicit JsonField(const nlohmann::json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  bool has(const std::string& key) const { return value_->contains(key); }
  // These throw if it is missing or of another type.
  JsonField operator[](const std::string& key) const;
  std::vector<JsonField> list() const;
  const std::string& text() const;
  std::int64_t count() const;
  // False if the key is absent.
  bool flag(const std::string& key) const;

  // Throws "<path> <fault>".
  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace gradatim
