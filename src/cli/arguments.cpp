#include "cli/arguments.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/error.h"
#include "hub/text_file.h"

namespace gradatim::cli {
namespace {

// A YAML file, in which `data: {length: 8}` and `data.length: 8` say the same.
class ConfigFile {
 public:
  ConfigFile(std::string path, trainer::Settings& settings)
      : path_(std::move(path)), settings_(settings) {}

  void apply() {
    const std::string text = hub::read_text(path_);
    try {
      for (const YAML::Node& document : YAML::LoadAll(text)) apply_section(document, "");
    } catch (const YAML::Exception& error) {
      fail("{}:{}: not valid YAML: {}", path_, error.mark.line + 1, error.msg);
    } catch (const Error& error) {
      fail("{}:{}: {}", path_, line_, error.what());
    }
  }

 private:
  // As the command line would spell it.
  static std::string text_of(const std::string& key, const YAML::Node& value) {
    if (!value.IsMap() && !value.IsSequence()) return value.Scalar();
    const bool takes_texts = trainer::is_texts_key(key) || trainer::is_data_key(key);
    if (!takes_texts && !trainer::is_list_key(key)) fail("{} takes a single value", key);
    std::vector<std::string> items;
    for (const auto& element : value) {
      if (value.IsMap() || !element.IsScalar()) fail("{} takes a list of names", key);
      items.push_back(element.Scalar());
    }
    return takes_texts ? nlohmann::json(items).dump() : fmt::format("[{}]", fmt::join(items, ","));
  }

  void apply_section(const YAML::Node& section, const std::string& prefix) {
    if (section.IsNull()) return;
    if (!section.IsMap()) fail("expected lines such as \"train.steps: 20\"");
    for (const auto& entry : section) {
      line_ = entry.first.Mark().line + 1;
      const std::string key = prefix + entry.first.Scalar();
      const YAML::Node& value = entry.second;
      if (trainer::is_section(key) && (value.IsMap() || value.IsNull())) {
        apply_section(value, key + ".");
        continue;
      }
      if (!trainer::is_key(key)) trainer::reject_key(key);
      if (!seen_.insert(key).second) fail("{} is set twice; keep one", key);
      trainer::set_key(settings_, key, text_of(key, value));
    }
  }

  std::string path_;
  trainer::Settings& settings_;
  std::set<std::string> seen_;
  int line_ = 1;
};

}  // namespace

trainer::Settings read_settings(trainer::Command command,
                                const std::vector<std::string>& arguments) {
  trainer::Settings settings;
  std::string last_key;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::error_code no_such_file;
    // A path may hold an equals sign, as in sweeps/lr=0.1/config.yaml.
    const bool is_file =
        equals == std::string::npos || std::filesystem::is_regular_file(argument, no_such_file);
    if (equals == std::string::npos && trainer::is_data_key(last_key) &&
        std::filesystem::is_regular_file(argument, no_such_file) && !argument.ends_with(".yaml")) {
      fail("expected key=value, but got {:?}; to add it to {}, join the paths with commas",
           argument, last_key);
    } else if (equals == std::string::npos &&
               std::filesystem::is_directory(argument, no_such_file)) {
      fail("{} is a folder; give a model as model.name={}", argument, argument);
    } else if (is_file && &argument == &arguments.front() && !trainer::is_key(argument)) {
      ConfigFile(argument, settings).apply();
    } else if (equals == std::string::npos) {
      fail("expected key=value, with no spaces, but got {:?}; a YAML file goes first", argument);
    } else {
      const std::string key = argument.substr(0, equals);
      trainer::set_key(settings, key, argument.substr(equals + 1));
      // A shell makes this of data.train={a,b}.jsonl.
      if (std::exchange(last_key, key) == key && trainer::is_data_key(key))
        std::cerr << "Only the last " << key << " counts; join several paths with commas\n";
      if (!trainer::is_used_by(command, key))
        std::cerr << "Ignoring " << key << ", which this command does not use\n";
    }
  }
  return settings;
}

}  // namespace gradatim::cli
