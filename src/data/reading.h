// The choices that decide which examples a data path holds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gradatim::data {

// A run keeps the rules that it started with, since it can resume only on the same sequences.
enum class Rules : std::uint8_t {
  // Every file of a folder is read, as its extension says. Only the fields that hold an example's
  // text count, and a reply is whatever the template prints of it.
  first = 1,
  current,
};

// The fields that the user named. They are those of one kind of record, or none.
struct Columns {
  std::optional<std::string> prompt, completion, text, messages;

  bool any() const { return prompt || completion || text || messages; }
};

}  // namespace gradatim::data
