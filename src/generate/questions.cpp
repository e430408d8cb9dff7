#include "generate/questions.h"

#include "data/data_files.h"
#include "data/errors.h"
#include "data/misnamed.h"
#include "data/text_stream.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::generate {
namespace {

std::optional<std::string> unless_blank(const std::string& text) {
  return hub::is_blank(text) ? std::nullopt : std::optional(text);
}

std::string require_prompt(std::string text) {
  if (hub::is_blank(text)) fail("the prompt is blank; write one, or remove the record");
  return text;
}

Question chat_question(data::Chat chat) {
  std::optional<std::string> expected;
  if (!chat.messages.empty() && chat.messages.back().role == "assistant") {
    expected = unless_blank(chat.messages.back().content);
    chat.messages.pop_back();
  }
  if (chat.messages.empty())
    fail("the chat has no message to answer; add one, or remove the record");
  return {std::move(chat), expected};
}

Question question_of(const data::Record& record) {
  if (const auto* text = std::get_if<data::Text>(&record))
    return {data::Text{require_prompt(text->text)}};
  if (const auto* pair = std::get_if<data::Completion>(&record))
    return {data::Text{require_prompt(pair->prompt)}, unless_blank(pair->completion)};
  if (const auto* task = std::get_if<data::Instruction>(&record)) {
    return {data::Instruction{require_prompt(task->instruction), task->input},
            unless_blank(task->output)};
  }
  if (const auto* chat = std::get_if<data::Chat>(&record)) return chat_question(*chat);
  fail("the record's label or weight rejects it; remove the record, or that field");
}

void read_lines(const std::filesystem::path& path, const data::RecordVisitor& visit) {
  data::TextStream stream(path);
  std::string text(stream.take_block());
  data::refuse_misnamed_records(path, text);
  while (stream.peek() != data::TextStream::kEnd) text += stream.take_block();
  std::int64_t number = 1;
  for (std::string_view rest = text; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (!hub::is_blank(line)) visit(data::Text{std::string(line)}, number);
  }
}

}  // namespace

std::vector<Question> read_questions(const std::filesystem::path& path,
                                     const data::Columns& columns) {
  if (std::error_code unreadable; is_directory(path, unreadable))
    fail("prompts is the folder {}; name one file", path.string());
  const data::DataFile file = data::list_data_files(path).front();
  std::vector<Question> questions;
  const auto add = [&](const data::Record& record, std::int64_t line) {
    questions.push_back(data::at_place(path.string(), line, [&] { return question_of(record); }));
    questions.back().line = line;
  };
  if (file.format == data::DataFormat::plain_text) {
    if (columns.any()) fail("{} is plain text, and has no columns to name", path.string());
    read_lines(path, add);
  } else {
    data::RecordParser parser(columns, data::Rules::current, data::RecordParser::Answers::optional);
    data::read_records(file, parser, add);
  }
  if (questions.empty()) fail("{} holds no prompts", path.string());
  return questions;
}

}  // namespace gradatim::generate
