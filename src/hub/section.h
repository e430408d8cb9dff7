#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/error.h"
#include "hub/repository.h"
#include "hub/text_file.h"

namespace gradatim::hub {

// Typed access to one object of a JSON file of settings. A null counts as absent. It remembers
// which keys were asked for, so that the rest can be refused.
class Section {
 public:
  using json = nlohmann::json;

  // Far beyond any real model, so that a typo gives an error instead of a hang.
  static constexpr std::int64_t kMaxExtent = std::int64_t{1} << 24;

  // `where` goes before a key's name in messages.
  Section(const json& object, std::string where) : object_(object), where_(std::move(where)) {}

  const json& object() const { return object_; }
  bool has(const std::string& key) const {
    read_->insert(where_ + key);
    return object_.contains(key) && !at(key).is_null();
  }
  // Like has, but an empty list or object counts as absent too.
  bool is_set(const std::string& key) const { return has(key) && !at(key).empty(); }
  const json& at(const std::string& key) const { return object_.at(key); }

  [[noreturn]] void reject(const std::string& key, std::string_view reason) const {
    fail("{}{} is {}, but {}", where_, key, has(key) ? at(key).dump() : "missing", reason);
  }

  Section section(const std::string& key) const {
    static const json empty = json::object();
    if (has(key) && !at(key).is_object()) reject(key, "must be an object");
    Section inner(has(key) ? at(key) : empty, where_ + key + ".");
    inner.read_ = read_;
    return inner;
  }

  std::optional<std::int64_t> integer(const std::string& key, std::int64_t low = 1,
                                      std::int64_t high = kMaxExtent) const {
    if (!has(key)) return std::nullopt;
    if (!at(key).is_number_integer() || at(key).get<double>() < static_cast<double>(low) ||
        at(key).get<double>() > static_cast<double>(high)) {
      reject(key, fmt::format("must be a whole number from {} to {}", low, high));
    }
    return at(key).get<std::int64_t>();
  }

  double positive(const std::string& key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (!has(key) || !at(key).is_number() || at(key) <= 0) reject(key, "must be a positive number");
    return at(key).get<double>();
  }

  double fraction(const std::string& key, double fallback) const {
    if (!has(key)) return fallback;
    if (!at(key).is_number() || at(key) < 0 || at(key) > 1) reject(key, "must be from 0 to 1");
    return at(key).get<double>();
  }

  bool flag(const std::string& key, bool fallback) const {
    if (has(key) && !at(key).is_boolean()) reject(key, "must be true or false");
    return has(key) ? at(key).get<bool>() : fallback;
  }

  // The key is absent, or has one of the values that are implemented.
  void allow_only(const std::string& key, std::initializer_list<json> values) const {
    if (!has(key) || std::ranges::find(values, at(key)) != values.end()) return;
    std::string names;
    for (const json& value : values) names += (names.empty() ? "" : ", ") + value.dump();
    reject(key, "Gradatim supports only " + names);
  }

  // Counts the keys as read, where other keys leave them with no effect.
  void ignore(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) read_->insert(where_ + key);
  }
  bool is_unread(const std::string& key) const { return !read_->contains(where_ + key); }

  // Refuses any key that is set, that nothing has asked for and that is not harmless.
  void refuse_unread(bool (*is_harmless)(std::string_view) = nullptr) const {
    for (const auto& [key, value] : object_.items()) {
      if (!is_unread(key) || !is_set(key) || (is_harmless != nullptr && is_harmless(key))) continue;
      reject(key,
             "Gradatim does not know this setting; if it does not change what the model computes, "
             "copy the model to a folder and delete the key");
    }
  }

 private:
  const json& object_;
  std::string where_;
  // Shared with the sections inside this one, which are made anew each time.
  std::shared_ptr<std::set<std::string>> read_ = std::make_shared<std::set<std::string>>();
};

// A whole file of a model's settings. One that is missing has no keys.
class SettingsFile {
 public:
  SettingsFile(const Repository& repository, const std::string& name)
      : SettingsFile(repository.find(name)) {}
  SettingsFile(const SettingsFile&) = delete;

  const Section& operator*() const { return section_; }
  const Section* operator->() const { return &section_; }

 private:
  explicit SettingsFile(const std::optional<std::filesystem::path>& path)
      : contents_(path ? read_json(*path) : nlohmann::json::object()),
        section_(contents_, path.value_or("").string() + ": ") {}

  nlohmann::json contents_;
  Section section_;
};

}  // namespace gradatim::hub
