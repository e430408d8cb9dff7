#include "hub/chat_template.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "hub/jinja/json.h"
#include "hub/jinja/parser.h"
#include "hub/jinja/renderer.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

constexpr const char* kProcessorTemplateFile = "chat_template.json";
constexpr std::size_t kMaxSourceBytes = 1 << 20;

struct Source {
  std::string file, text;
};

// Some models list several templates in tokenizer_config.json, by name.
std::optional<std::string> find_listed(nlohmann::json list, const char* name) {
  for (nlohmann::json& named : list) {
    if (named.is_object() && named["name"] == name && named["template"].is_string())
      return named["template"];
  }
  return std::nullopt;
}

std::optional<Source> find_tokenizers_source(const Repository& repository) {
  if (const auto path = repository.find("chat_template.jinja")) {
    return Source{path->string(), read_text(*path)};
  }
  const auto path = repository.find("tokenizer_config.json");
  if (!path) return std::nullopt;
  const nlohmann::json entry = read_json(*path)["chat_template"];
  if (entry.is_null()) return std::nullopt;
  if (entry.is_string()) return Source{path->string(), entry};
  if (const auto text = find_listed(entry, "default")) return Source{path->string(), *text};
  fail("{}: chat_template must be a string, or list one named 'default'", path->string());
}

// Models with a vision tower may have it only where their processor looks.
std::optional<Source> find_source(const Repository& repository) {
  if (std::optional<Source> source = find_tokenizers_source(repository)) return source;
  const auto path = repository.find(kProcessorTemplateFile);
  if (!path) return std::nullopt;
  const nlohmann::json entry = read_json(*path)["chat_template"];
  if (!entry.is_string()) fail("{}: chat_template must be a string", path->string());
  return Source{path->string(), entry};
}

std::optional<Source> find_source_for_tools(const Repository& repository) {
  if (const auto path = repository.find(kToolTemplateFile)) {
    return Source{path->string(), read_text(*path)};
  }
  const auto path = repository.find("tokenizer_config.json");
  if (!path || repository.find("chat_template.jinja")) return std::nullopt;
  const auto text = find_listed(read_json(*path)["chat_template"], "tool_use");
  return text ? std::optional(Source{path->string(), *text}) : std::nullopt;
}

// Nothing if it holds an integer past 63 bits, or the NaN that stands for a number that was lost.
std::optional<jinja::Value> exact_value(const OrderedJson& value) {
  if (value.is_null()) return jinja::Value(nullptr);
  if (value.is_boolean()) return jinja::Value(value.get<bool>());
  if (value.is_string()) return jinja::Value(value.get<std::string>());
  if (value.is_number_integer() && (!value.is_number_unsigned() || value.get<std::int64_t>() >= 0))
    return jinja::Value(value.get<std::int64_t>());
  if (value.is_number_float() && !std::isnan(value.get<double>()))
    return jinja::Value(value.get<double>());
  if (!value.is_structured()) return std::nullopt;
  jinja::List list;
  jinja::Mapping mapping;
  for (auto element = value.begin(); element != value.end(); ++element) {
    std::optional<jinja::Value> converted = exact_value(*element);
    if (!converted) return std::nullopt;
    if (value.is_array()) list.push_back(std::move(*converted));
    if (value.is_object()) mapping.emplace_back(element.key(), std::move(*converted));
  }
  return value.is_array() ? jinja::Value(std::move(list)) : jinja::Value(std::move(mapping));
}

[[noreturn]] void fail_inexact(std::string_view name) {
  fail("cannot pass '{}' to the chat template, since it holds a huge integer; put that in quotes",
       name);
}

// A field that has no exact value is left out, unless the template's `source` names it.
void for_each_exact_field(const OrderedJson& object, std::string_view source, const auto& visit) {
  for (auto field = object.begin(); field != object.end(); ++field) {
    if (std::optional<jinja::Value> converted = exact_value(*field)) {
      visit(field.key(), std::move(*converted));
    } else if (source.find(field.key()) != std::string_view::npos) {
      fail_inexact(field.key());
    }
  }
}

jinja::Value message_value(const Message& message, std::string_view source) {
  static const jinja::Value kRole = std::string("role");
  static const jinja::Value kContent = std::string(kContentField);
  check_utf8(message.role, "a message's role");
  check_utf8(message.content, "a message");
  jinja::Mapping fields{{kRole, message.role}, {kContent, message.content}};
  for_each_exact_field(message.fields, source, [&](const std::string& name, jinja::Value value) {
    jinja::set_key(fields, name, std::move(value));
  });
  return fields;
}

}  // namespace

std::optional<std::string> find_processors_template(const Repository& repository) {
  if (!repository.find(kProcessorTemplateFile) || find_tokenizers_source(repository))
    return std::nullopt;
  return find_source(repository).value().text;
}

struct ChatTemplate::Program {
  std::string file, source;
  jinja::Block body;
  jinja::Variables variables;
  std::time_t now;
};

ChatTemplate::ChatTemplate(std::string file, std::string source, std::time_t now,
                           const TokenNames& tokens) {
  if (source.size() > kMaxSourceBytes) {
    fail("the chat template in {} is longer than {} MiB", file, kMaxSourceBytes >> 20);
  }
  Program program{.file = std::move(file),
                  .source = std::move(source),
                  .variables = {{"messages", nullptr},
                                {"add_generation_prompt", nullptr},
                                {"tools", nullptr},
                                {"documents", nullptr}},
                  .now = now};
  for (const auto& [name, token] : tokens) jinja::set_variable(program.variables, name, token);
  try {
    program.body = jinja::parse(program.source);
  } catch (const Error& error) {
    fail(
        "cannot use the chat template in {}: at its {}; copy the model to a folder, and put a "
        "simpler chat_template.jinja there",
        program.file, error.what());
  }
  variables_ = program.variables;
  program_ = std::make_shared<const Program>(std::move(program));
}

std::optional<ChatTemplate> ChatTemplate::find(const Repository& repository, std::time_t now,
                                               TokenNames (*read_tokens)(const Repository&)) {
  const std::optional<Source> source = find_source(repository);
  if (!source) return std::nullopt;
  return ChatTemplate(source->file, source->text, now, read_tokens(repository));
}

std::optional<ChatTemplate> ChatTemplate::find_for_tools(const Repository& repository,
                                                         std::time_t now) {
  const std::optional<Source> source = find_source_for_tools(repository);
  if (!source) return std::nullopt;
  return ChatTemplate(source->file, source->text, now, read_named_tokens(repository));
}

bool ChatTemplate::quotes(std::string_view word) const {
  return std::ranges::any_of(std::string_view("'\""), [&](char quote) {
    return program_->source.find(quote + std::string(word) + quote) != std::string::npos;
  });
}

ChatTemplate ChatTemplate::with(const OrderedJson& variables) const {
  ChatTemplate bound = *this;
  bound.variables_ = program_->variables;
  for_each_exact_field(variables, program_->source,
                       [&](const std::string& name, jinja::Value value) {
                         jinja::set_variable(bound.variables_, name, std::move(value));
                       });
  return bound;
}

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  jinja::List list;
  list.reserve(messages.size());
  for (const Message& message : messages) list.push_back(message_value(message, program_->source));
  jinja::Variables variables = variables_;
  jinja::set_variable(variables, "messages", std::move(list));
  jinja::set_variable(variables, "add_generation_prompt", add_generation_prompt);
  try {
    return jinja::render(program_->body, std::move(variables), program_->now);
  } catch (const Error& error) {
    fail("cannot render the chat with the template in {}: at its {}", program_->file, error.what());
  }
}

std::string to_template_json(const OrderedJson& value) {
  const std::optional<jinja::Value> converted = exact_value(value);
  if (!converted) fail_inexact("arguments");
  return jinja::to_json(*converted);
}

}  // namespace gradatim::hub
