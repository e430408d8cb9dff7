// The keys of the command line and of its YAML files. One table parses them and documents them.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainer/config/settings.h"

namespace gradatim::trainer {

// Sets one key from text. An unknown key is an Error that names a valid one, if any is close.
void set_key(Settings& settings, std::string_view key, std::string_view value);

bool is_key(std::string_view name);
bool is_list_key(std::string_view name);
// Whether it names data, and so takes a list of paths too.
bool is_data_key(std::string_view name);
bool is_texts_key(std::string_view name);
// Whether keys begin with `name` and a dot, as they do with "data".
bool is_section(std::string_view name);

// Throws the Error for a name that is no key.
[[noreturn]] void reject_key(std::string_view name);

enum class Command : std::uint8_t { train, eval, explain, export_step, generate, tokenize };

bool is_used_by(Command command, std::string_view key);

// A line for each key of the command, with its default and meaning.
std::string describe_keys(Command command);

using KeyValues = std::vector<std::pair<std::string, std::string>>;

// Each key that bears on training, with its value as text.
KeyValues training_keys(Settings settings);

}  // namespace gradatim::trainer
