#pragma once

#include <span>
#include <string>
#include <vector>

#include "hub/message.h"

namespace gradatim::data {

using hub::OrderedJson;

// A field's or a role's name, trimmed and in lower case.
std::string plain_name(std::string_view name);

// The words of a name, in lower case: "Gold label" and "goldLabel2" both have "gold" and "label".
std::vector<std::string> words_of(std::string_view name);

// Null, or a string, list or object with nothing in it: how tables fill their gaps.
bool is_empty(const OrderedJson& value);

// The fields of a record or a message, by their plain names. It remembers which were taken, so that
// none is dropped unseen. A null counts as absent.
class Fields {
 public:
  struct Field {
    std::string_view key;
    std::string name;
    const OrderedJson* value;
    bool is_taken = false;
  };

  // The object must outlive this.
  explicit Fields(const OrderedJson& object);

  // Whether the field is there, if only as null.
  bool lists(std::string_view name) const;
  const OrderedJson* find(std::string_view name) const;
  // The first of the names that is there and not null, or else is listed; or else nothing.
  const char* first_of(std::span<const char* const> names) const;
  const OrderedJson* take(std::string_view name);
  // These fail if the field is absent. A whole number or a boolean is read as JSON spells it.
  const OrderedJson& require(std::string_view name);
  std::string require_text(std::string_view name);

  // Those that have not been taken, and are not null.
  std::vector<Field> rest() const;
  // For messages: "'id', 'text' (null)".
  std::string describe() const;

 private:
  std::vector<Field> fields_;
};

}  // namespace gradatim::data
