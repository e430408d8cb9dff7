#include "hub/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "hub/jinja/parser.h"
#include "hub/jinja/renderer.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

constexpr std::size_t kMaxSourceBytes = 1 << 20;

struct Source {
  std::string file, text;
};

std::optional<Source> find_source(const Repository& repository) {
  if (const auto path = repository.find("chat_template.jinja")) {
    return Source{path->string(), read_text(*path)};
  }
  const auto path = repository.find("tokenizer_config.json");
  if (!path) return std::nullopt;
  nlohmann::json entry = read_json(*path)["chat_template"];
  if (entry.is_null()) return std::nullopt;
  if (entry.is_string()) return Source{path->string(), entry};
  // Some models list several, by name.
  for (nlohmann::json& named : entry) {
    if (named.is_object() && named["name"] == "default" && named["template"].is_string()) {
      return Source{path->string(), named["template"]};
    }
  }
  fail("{}: chat_template must be a string, or list one named 'default'", path->string());
}

// Nothing for an integer past 63 bits, or a mapping, once parsing has lost the order of its keys.
std::optional<jinja::Value> exact_value(const nlohmann::json& value) {
  if (value.is_null()) return jinja::Value(nullptr);
  if (value.is_boolean()) return jinja::Value(value.get<bool>());
  if (value.is_string()) return jinja::Value(value.get<std::string>());
  if (value.is_number_integer() && (!value.is_number_unsigned() || value.get<std::int64_t>() >= 0))
    return jinja::Value(value.get<std::int64_t>());
  if (value.is_number_float()) return jinja::Value(value.get<double>());
  if (!value.is_array()) return std::nullopt;
  jinja::List list;
  for (const nlohmann::json& element : value) {
    const std::optional<jinja::Value> converted = exact_value(element);
    if (!converted) return std::nullopt;
    list.push_back(*converted);
  }
  return jinja::Value(std::move(list));
}

// A field that has no exact value is left out, unless the template's `source` names it.
jinja::Mapping exact_fields(const nlohmann::json& object, std::string_view source) {
  jinja::Mapping fields;
  for (const auto& [name, value] : object.items()) {
    if (const std::optional<jinja::Value> converted = exact_value(value)) {
      fields.emplace_back(name, *converted);
    } else if (source.find(name) != std::string_view::npos) {
      fail(
          "cannot pass '{}' to the chat template, since it holds an object or a huge number; write "
          "it as a string",
          name);
    }
  }
  return fields;
}

}  // namespace

struct ChatTemplate::Program {
  std::string file, source;
  jinja::Block body;
  jinja::Variables variables;
  std::time_t now;
};

std::optional<ChatTemplate> ChatTemplate::find(const Repository& repository, std::time_t now,
                                               TokenNames (*read_tokens)(const Repository&)) {
  const std::optional<Source> source = find_source(repository);
  if (!source) return std::nullopt;
  Program program{.file = source->file,
                  .source = source->text,
                  .variables = {{"tools", nullptr}, {"documents", nullptr}},
                  .now = now};
  for (const auto& [name, token] : read_tokens(repository)) program.variables[name] = token;
  if (source->text.size() > kMaxSourceBytes) {
    fail("the chat template in {} is longer than {} MiB", source->file, kMaxSourceBytes >> 20);
  }
  try {
    program.body = jinja::parse(source->text);
  } catch (const Error& error) {
    fail(
        "cannot use the chat template in {}: at its {}; copy the model to a folder, and put a "
        "simpler chat_template.jinja there",
        source->file, error.what());
  }
  return ChatTemplate(std::make_shared<const Program>(std::move(program)));
}

ChatTemplate ChatTemplate::with(nlohmann::json variables) const {
  ChatTemplate bound(program_);
  bound.variables_ = std::move(variables);
  return bound;
}

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  jinja::List list;
  for (const auto& [role, content, others] : messages) {
    check_utf8(role, "a message's role");
    check_utf8(content, "a message");
    jinja::Mapping fields{{"role", role}, {"content", content}};
    std::ranges::move(exact_fields(others, program_->source), std::back_inserter(fields));
    list.emplace_back(std::move(fields));
  }
  jinja::Variables variables = program_->variables;
  for (const auto& [name, value] : exact_fields(variables_, program_->source))
    variables[name] = value;
  variables["messages"] = std::move(list);
  variables["add_generation_prompt"] = add_generation_prompt;
  try {
    return jinja::render(program_->body, std::move(variables), program_->now);
  } catch (const Error& error) {
    fail("cannot render the chat with the template in {}: at its {}", program_->file, error.what());
  }
}

}  // namespace gradatim::hub
