// For test_chat_template.py. Reads lines of {"model", "messages", "add_generation_prompt"}, and
// answers each with {"text"} or {"error"}.
#include <gradatim/base.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "hub/chat_template.h"

int main() {
  using namespace gradatim;
  for (std::string line; std::getline(std::cin, line);) {
    const nlohmann::json request = nlohmann::json::parse(line);
    std::vector<hub::Message> messages;
    for (const auto& message : request["messages"]) {
      messages.push_back({message["role"], message["content"]});
    }
    nlohmann::json answer;
    try {
      const auto found = hub::ChatTemplate::find(hub::Repository(request["model"]));
      answer["text"] = found.value().render(messages, request["add_generation_prompt"]);
    } catch (const Error& error) {
      answer["error"] = error.what();
    }
    std::cout << answer << '\n';
  }
}
