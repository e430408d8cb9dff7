#include "data/record.h"

#include <algorithm>

#include "hub/tokenizer/unicode.h"

namespace gradatim::data {

Chat as_chat(const Instruction& task) {
  const std::string request =
      hub::is_blank(task.input) ? task.instruction : task.instruction + "\n\n" + task.input;
  return {.messages = {{"user", request}, {"assistant", task.output}}};
}

bool repeats_part_of(const Record& record, const hub::OrderedJson& value) {
  if (value.is_array()) {
    return std::ranges::all_of(
        value, [&](const hub::OrderedJson& part) { return repeats_part_of(record, part); });
  }
  if (!value.is_string()) return false;
  const std::string_view part = hub::trim_start(hub::trim_end(value.get_ref<const std::string&>()));
  const auto holds = [&](const std::string& text) { return text.find(part) != std::string::npos; };
  if (const auto* text = std::get_if<Text>(&record)) return holds(text->text);
  if (const auto* pair = std::get_if<Completion>(&record))
    return holds(pair->prompt) || holds(pair->completion);
  if (const auto* task = std::get_if<Instruction>(&record))
    return holds(task->instruction) || holds(task->input) || holds(task->output);
  return std::ranges::any_of(std::get<Chat>(record).messages, holds, &hub::Message::content);
}

}  // namespace gradatim::data
