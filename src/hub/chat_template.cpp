#include "hub/chat_template.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/jinja/parser.h"
#include "hub/jinja/renderer.h"
#include "hub/named_tokens.h"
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

}  // namespace

struct ChatTemplate::Program {
  std::string file;
  jinja::Block body;
  jinja::Variables variables;
  std::time_t now;
};

std::optional<ChatTemplate> ChatTemplate::find(const Repository& repository, std::time_t now) {
  const std::optional<Source> source = find_source(repository);
  if (!source) return std::nullopt;
  Program program{
      .file = source->file, .variables = {{"tools", nullptr}, {"documents", nullptr}}, .now = now};
  for (const auto& [name, token] : read_named_tokens(repository)) program.variables[name] = token;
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

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  jinja::List list;
  for (const auto& [role, content] : messages) {
    check_utf8(role, "a message's role");
    check_utf8(content, "a message");
    list.emplace_back(jinja::Mapping{{"role", role}, {"content", content}});
  }
  jinja::Variables variables = program_->variables;
  variables["messages"] = std::move(list);
  variables["add_generation_prompt"] = add_generation_prompt;
  try {
    return jinja::render(program_->body, std::move(variables), program_->now);
  } catch (const Error& error) {
    fail("cannot render the chat with the template in {}: at its {}", program_->file, error.what());
  }
}

}  // namespace gradatim::hub
