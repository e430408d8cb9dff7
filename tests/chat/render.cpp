// For test_chat_template.py. Reads lines of {"model", "messages", "add_generation_prompt",
// "variables"}, and answers each with {"text"} or {"error"}.
#include <gradatim/base.h>

#include <iostream>

#include "hub/chat_template.h"

int main() {
  using namespace gradatim;
  for (std::string line; std::getline(std::cin, line);) {
    hub::OrderedJson request = hub::OrderedJson::parse(line);
    std::vector<hub::Message> messages;
    for (const auto& message : request["messages"])
      messages.push_back({.role = message["role"], .fields = message});
    nlohmann::json answer;
    try {
      const auto found = hub::ChatTemplate::find(hub::Repository(request["model"]));
      answer["text"] = found.value()
                           .with(request["variables"])
                           .render(messages, request["add_generation_prompt"]);
    } catch (const Error& error) {
      answer["error"] = error.what();
    }
    std::cout << answer << '\n';
  }
}
