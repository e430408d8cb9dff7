#include "data/record_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>

#include "base/error.h"
#include "base/shell.h"
#include "data/chat_fields.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

using Field = Fields::Field;

// Words in the name of a field that a model could be asked to produce, or be asked with.
constexpr std::array kTargetWords = {
    "label",   "labels",   "summary", "summaries", "answer",    "answers",    "target",
    "targets", "output",   "outputs", "response",  "responses", "completion", "completions",
    "reply",   "solution", "class",   "sentiment", "intent",    "emotion",    "translation",
    "chosen",  "truth",    "gold",    "tgt",       "highlights"};
constexpr std::array kQuestionNames = {"prompt", "question", "instruction", "input", "query"};

// The names that make a record a chat, or a question with its answer, if it is of no other kind.
constexpr std::array kConversationFields = {"conversations", "conversation"};
constexpr std::array kQuestionFields = {"instruction", "question", "problem",
                                        "query",       "prompt",   "input"};
constexpr std::array kAnswerFields = {"output", "response", "answer", "solution"};
constexpr std::array kContextFields = {"input", "context", "passage"};

// Parts of an example, which may mean something else without them.
constexpr std::array kContextNames = {
    "input",     "context", "passage", "reasoning", "thinking", "reasoning_content",
    "documents", "image",   "images",  "audio",     "audios",   "video",
    "videos"};
// So are these, if the user has named another column as the prompt.
constexpr std::array kPromptPartNames = {"prompt", "question", "instruction",
                                         "query",  "choices",  "options"};
// These always say how an example is to be written out or learned.
constexpr std::array kControlNames = {"system",
                                      "system_prompt",
                                      "system_message",
                                      "system_instruction",
                                      "systeminstruction",
                                      "history",
                                      "tools",
                                      "toolconfig",
                                      "functions",
                                      "chat_template",
                                      "chat_template_kwargs",
                                      "enable_thinking",
                                      "loss_mask",
                                      "completion_mask",
                                      "assistant_masks"};

// Labels that are no boolean, and may still reject a record.
constexpr std::array kRejections = {"-1",        "no",       "bad",        "wrong",
                                    "incorrect", "rejected", "undesirable"};

// Records with keys of their own would otherwise make the list grow with the file.
constexpr std::size_t kMaxIgnored = 100;

bool is_among(std::string_view name, std::span<const char* const> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_named_like_target(const Field& field) {
  const std::vector<std::string> words = words_of(field.key);
  if (words.empty() || words.back() == "id" || words.back() == "url") return false;
  return std::ranges::any_of(words, [](const auto& word) { return is_among(word, kTargetWords); });
}

bool may_reject(const OrderedJson& label) {
  return as_switch(label) == false ||
         is_among(label.is_string() ? plain_name(label.get<std::string>()) : label.dump(),
                  kRejections);
}

// Saving a table as CSV turns its lists into strings.
void refuse_messages_as_text(std::string_view name, const std::string& text) {
  static const std::regex kMessages(R"(^\[\s*\{\s*["'](role|content)["']\s*:)");
  if (text.starts_with('[') && std::regex_search(text.substr(0, 100), kMessages))
    fail("'{}' is a list of messages inside a string; save the data as JSONL, with lists", name);
}

void refuse_ambiguous_text(const Fields& fields) {
  for (const Field& field : fields.rest()) {
    const bool is_target = is_named_like_target(field);
    if (!is_target && !is_among(field.name, kQuestionNames)) continue;
    const std::string name = for_shell(field.name);
    fail(
        "'text' is beside '{}', so what to learn is unclear; give data.prompt={} "
        "data.completion={} to learn one from the other, or data.text=text to learn the text alone",
        field.key, is_target ? "text" : name, is_target ? name : "text");
  }
}

void refuse_reply_outside(const Chat& chat, const Fields& fields) {
  if (chat.messages.empty() || chat.messages.back().role == "assistant") return;
  for (const Field& field : fields.rest()) {
    if (is_named_like_target(field) && !is_empty(*field.value))
      fail("the chat ends with no reply, beside '{}'; make that its last message", field.key);
  }
}

// Pairs for DPO and the like. Their better halves can be learned, but only if the user says so.
void refuse_preferences(const Fields& fields) {
  const OrderedJson* chosen = fields.find("chosen");
  if (chosen == nullptr || !fields.lists("rejected")) return;
  const char* name = fields.first_of(kQuestionFields);
  const OrderedJson* prompt = name != nullptr ? fields.find(name) : nullptr;
  const std::string keys = prompt != nullptr && prompt->is_array() == chosen->is_array()
                               ? fmt::format("data.prompt={} data.completion=chosen", name)
                           : chosen->is_array() ? "data.messages=chosen"
                                                : "data.text=chosen";
  fail(
      "'chosen' and 'rejected' are a preference pair, and training on preferences (DPO) is not "
      "supported; to learn the chosen answers alone, give {}",
      keys);
}

void refuse_second_answer(const Fields& fields, const char* question, const char* answer) {
  for (const Field& field : fields.rest()) {
    if (!is_among(field.name, kAnswerFields) || is_empty(*field.value)) continue;
    fail(
        "'{}' is beside '{}', so what to learn is unclear; give data.prompt={} and one of them "
        "as data.completion",
        answer, field.key, question);
  }
}

std::string text_or_blank(Fields& fields, std::string_view name) {
  return fields.find(name) != nullptr ? fields.require_text(name) : "";
}

Record take_chat(Fields& fields, std::string_view name) {
  Chat chat;
  const OrderedJson* list = fields.take(name);
  // NOLINTNEXTLINE(readability-container-size-empty): a JSON string is never `empty`
  if (list != nullptr && *list != "") take_messages(fields, name, chat);
  take_chat_options(fields, chat);
  return chat;
}

// A question may have been made from its context, and then holds it already. An input is often a
// word or a number, which a question may hold by chance.
void take_context(Fields& fields, Instruction& task) {
  for (const Field& field : fields.rest()) {
    if (!hub::is_blank(task.input)) return;
    if (is_among(field.name, kContextFields) && !is_empty(*field.value) &&
        (field.name == "input" || !repeats_part_of(Text{task.instruction}, *field.value)))
      task.input = fields.require_text(field.name);
  }
}

// Only a chat has a place for a system message.
Record with_system_message(const Instruction& task, Fields& fields) {
  const bool has_one = std::ranges::any_of(kSystemFields, [&](const char* name) {
    const OrderedJson* value = fields.find(name);
    return value != nullptr && !is_empty(*value) && !repeats_part_of(task, *value);
  });
  if (!has_one) return task;
  Chat chat = as_chat(task);
  take_chat_options(fields, chat);
  return chat;
}

Record take_instruction(Fields& fields) {
  Instruction task{fields.require_text("instruction"), text_or_blank(fields, "input"),
                   text_or_blank(fields, "output")};
  take_context(fields, task);
  return with_system_message(task, fields);
}

Record take_question(Fields& fields, const std::string& question, const std::string& answer) {
  Instruction task{.instruction = fields.require_text(question),
                   .output = text_or_blank(fields, answer)};
  refuse_messages_as_text(question, task.instruction);
  take_context(fields, task);
  return with_system_message(task, fields);
}

Record take_usual_question(Fields& fields) {
  const char* question = fields.first_of(kQuestionFields);
  const char* answer = fields.first_of(kAnswerFields);
  if (answer == nullptr) answer = kAnswerFields.front();
  Record record = take_question(fields, question, answer);
  refuse_second_answer(fields, question, answer);
  return record;
}

// What the model is given of the record. An answer that quotes a context does not stand for it.
Record asked_part(Record record) {
  if (auto* pair = std::get_if<Completion>(&record)) pair->completion.clear();
  if (auto* task = std::get_if<Instruction>(&record)) task->output.clear();
  return record;
}

}  // namespace

RecordParser::RecordParser(const Columns& columns, Rules rules, Answers answers)
    : prompt_(plain_name(columns.prompt.value_or("prompt"))),
      completion_(plain_name(columns.completion.value_or("completion"))),
      text_(plain_name(columns.text.value_or("text"))),
      messages_(plain_name(columns.messages.value_or("messages"))),
      rules_(rules),
      answers_(answers) {
  for (const auto& [kind, is_named] : {std::pair{Kind::chat, columns.messages.has_value()},
                                       {Kind::completion, columns.prompt || columns.completion},
                                       {Kind::text, columns.text.has_value()}}) {
    if (!is_named) continue;
    if (named_)
      fail("give only one of data.messages, data.text, and data.prompt with data.completion");
    named_ = kind;
  }
  if (prompt_ == completion_) {
    fail("data.prompt and data.completion are both '{0}'; to learn all of it, give data.text={0}",
         prompt_);
  }
}

Record RecordParser::parse(const OrderedJson& object) {
  if (rules_ == Rules::first) {
    const OrderedJson texts = only_texts(object);
    Fields fields(texts);
    return take_example(kind_of(fields), fields);
  }
  Fields fields(object);
  const Kind kind = kind_of(fields);
  Record record = take_example(kind, fields);
  if (kind == Kind::text && !named_) refuse_ambiguous_text(fields);
  if (!take_is_wanted(kind, fields)) return Unwanted{};
  check_rest(kind, record, fields);
  for (const Field& field : fields.rest()) {
    if (!field.name.empty() && ignored_.size() < kMaxIgnored) ignored_.emplace(field.key);
  }
  return record;
}

void RecordParser::check_kind(const OrderedJson& object) const { kind_of(Fields(object)); }

bool RecordParser::holds_json(std::string_view name) const {
  return named_.value_or(Kind::chat) == Kind::chat &&
         (name == messages_ || (name == kTemplateVariablesField && rules_ != Rules::first));
}

RecordParser::Kind RecordParser::kind_of(const Fields& fields) const {
  if (named_) {
    const auto expect = [&](std::string_view key, const std::string& name) {
      if (!fields.lists(name))
        fail("data.{} is '{}', but the fields are {}", key, name, fields.describe());
    };
    if (named_ == Kind::chat) expect("messages", messages_);
    if (named_ == Kind::text) expect("text", text_);
    if (named_ == Kind::completion) {
      expect("prompt", prompt_);
      if (answers_ == Answers::required) expect("completion", completion_);
      // Columns that would be a question and its answer anyway stay so when they are named.
      const bool is_question = prompt_ == "prompt" ? is_among(completion_, kAnswerFields)
                                                   : is_among(prompt_, kQuestionFields);
      const OrderedJson* asked = fields.find(prompt_);
      if (is_question && asked != nullptr && !asked->is_array()) return Kind::question;
    }
    return *named_;
  }
  const auto has = [&](std::string_view name) { return fields.find(name) != nullptr; };
  // The most structured first: data sets often add a 'text' or a 'prompt' made from the rest.
  if (has(messages_)) return Kind::chat;
  if (has(completion_)) return Kind::completion;
  if (has("instruction") && has("output")) return Kind::instruction;
  // A question whose answer is null is still a question, whatever text lies beside it.
  if (rules_ != Rules::first) {
    if (has(prompt_) && fields.lists(completion_)) return Kind::completion;
    if (has("instruction") && fields.lists("output")) return Kind::instruction;
  }
  if (has(text_)) return Kind::text;
  if (rules_ != Rules::first) {
    if (fields.first_of(kConversationFields) != nullptr) return Kind::conversation;
    refuse_preferences(fields);
    if (fields.first_of(kQuestionFields) != nullptr && fields.first_of(kAnswerFields) != nullptr)
      return Kind::question;
  }
  if (answers_ == Answers::optional) {
    if (fields.lists(prompt_)) return Kind::completion;
    if (fields.first_of(kQuestionFields) != nullptr) return Kind::question;
    fail(
        "the fields must include 'prompt', 'messages' or 'question'; found {}. Name another with "
        "data.prompt or data.messages",
        fields.describe());
  }
  fail(
      "the fields must be 'text', or 'prompt' and 'completion', or 'messages', or 'question' "
      "and 'answer'; found {}. Name others with data.prompt and data.completion, data.text or "
      "data.messages",
      fields.describe());
}

// A null in place of what is learned makes a blank example, which is skipped and counted.
Record RecordParser::take_example(Kind kind, Fields& fields) const {
  switch (kind) {
    case Kind::text: return Text{text_or_blank(fields, text_)};
    case Kind::completion: return take_completion(fields);
    case Kind::instruction: return take_instruction(fields);
    case Kind::question:
      return named_ ? take_question(fields, prompt_, completion_) : take_usual_question(fields);
    case Kind::conversation: return take_chat(fields, fields.first_of(kConversationFields));
    case Kind::chat: break;
  }
  return take_chat(fields, messages_);
}

Record RecordParser::take_completion(Fields& fields) const {
  const bool has_completion = fields.find(completion_) != nullptr;
  if (!has_completion && fields.find(prompt_) == nullptr) return Completion{};
  if (!fields.require(prompt_).is_array()) {
    Completion pair{fields.require_text(prompt_),
                    has_completion ? fields.require_text(completion_) : ""};
    if (rules_ != Rules::first) refuse_messages_as_text(prompt_, pair.prompt);
    return pair;
  }
  Chat chat;
  take_messages(fields, prompt_, chat);
  for (std::size_t i = 0; i < chat.messages.size(); ++i) chat.context.insert(i);
  if (has_completion) take_messages(fields, completion_, chat);
  take_chat_options(fields, chat);
  return chat;
}

bool RecordParser::take_is_wanted(Kind kind, Fields& fields) const {
  bool is_wanted = true;
  for (const char* name : {"weight", "sample_weight", "loss_weight"}) {
    const OrderedJson* value = fields.take(name);
    if (value == nullptr || is_empty(*value)) continue;
    const std::optional<bool> is_on = as_switch(*value);
    if (!is_on) {
      fail(
          "'{}' is {:.40}, and must be 0 or 1, since records count alike or not at all; rename it "
          "if it means something else",
          name, value->dump());
    }
    is_wanted &= *is_on;
  }
  if (kind == Kind::text) return is_wanted;
  // A label that is no boolean may be a class. By naming the columns, the user says that it is,
  // unless it reads as a verdict.
  for (const Field& field : fields.rest()) {
    const OrderedJson& value = *field.value;
    if ((field.name != "label" && field.name != "kto_tag") || is_empty(value)) continue;
    const std::optional<bool> is_on = as_switch(value);
    const bool is_word = value.is_string() && !words_of(value.get<std::string>()).empty();
    if (is_on && (value.is_boolean() || is_word)) {
      fields.take(field.name);
      is_wanted &= *is_on;
    } else if (may_reject(value) || (!named_ && is_on != true)) {
      fail(
          "'{}' is {:.40}, and must be true or false to say whether the record is learned; to "
          "ignore it, {}",
          field.key, value.dump(), may_reject(value) ? "rename it" : naming_keys(kind));
    }
  }
  return is_wanted;
}

void RecordParser::check_rest(Kind kind, const Record& record, const Fields& fields) const {
  if (const auto* chat = std::get_if<Chat>(&record); chat != nullptr && !named_)
    refuse_reply_outside(*chat, fields);
  if (kind == Kind::text && named_) return;
  // To name the columns that would be found anyway can only mean to ignore the rest. Others must be
  // named to be read at all, which says nothing about the rest.
  const bool names_others =
      prompt_ != "prompt" || completion_ != "completion" || messages_ != "messages";
  const auto is_context = [&](const std::string& name) {
    if (names_others || kind == Kind::question)
      return is_among(name, kContextNames) || is_among(name, kPromptPartNames);
    return !named_ && kind != Kind::text && is_among(name, kContextNames);
  };
  for (const Field& field : fields.rest()) {
    const bool is_control = is_among(field.name, kControlNames);
    if (!is_control && !is_context(field.name)) continue;
    if (is_empty(*field.value) ||
        repeats_part_of(is_among(field.name, kContextFields) ? asked_part(record) : record,
                        *field.value))
      continue;
    fail("'{}' is not supported here; write it into the example's text, or {}", field.key,
         named_ || (is_control && kind != Kind::text) ? "remove it"
                                                      : "to ignore it, " + naming_keys(kind));
  }
}

std::string RecordParser::naming_keys(Kind kind) const {
  if (kind == Kind::instruction || kind == Kind::question || kind == Kind::conversation)
    return "remove it";
  return kind == Kind::chat   ? "give data.messages=" + messages_
         : kind == Kind::text ? "give data.text=" + text_
                              : "give data.prompt=" + prompt_ + " data.completion=" + completion_;
}

// The record as the first rules see it.
OrderedJson RecordParser::only_texts(const OrderedJson& object) const {
  const auto only = [](const OrderedJson& whole, std::initializer_list<std::string_view> names) {
    if (!whole.is_object()) return whole;
    OrderedJson part = OrderedJson::object();
    for (const auto& [key, value] : whole.items()) {
      if (std::ranges::count(names, plain_name(key)) > 0) part[key] = value;
    }
    return part;
  };
  OrderedJson texts =
      only(object, {prompt_, completion_, text_, messages_, "instruction", "input", "output"});
  for (OrderedJson& field : texts) {
    if (!field.is_array()) continue;
    for (OrderedJson& message : field) message = only(message, {"role", "content"});
  }
  return texts;
}

}  // namespace gradatim::data
