// A file of independent prompts.
#pragma once

#include <filesystem>
#include <optional>
#include <variant>

#include "data/reading.h"
#include "data/record.h"

namespace gradatim::generate {

struct Question {
  // An instruction has no output here, and a chat does not end with a reply.
  using Asked = std::variant<data::Text, data::Instruction, data::Chat>;

  Asked asked;
  // The answer that the record held.
  std::optional<std::string> expected;
  std::int64_t line = 0;
};

// Each line of plain text that is not blank, or each record. There is at least one. A record that
// asks nothing is an Error with its file and line.
std::vector<Question> read_questions(const std::filesystem::path& path,
                                     const data::Columns& columns);

}  // namespace gradatim::generate
