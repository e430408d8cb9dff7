#include "trainer/checkpoint/run_state.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "export/checkpoint.h"
#include "hub/section.h"

namespace gradatim::trainer {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 2;

// A path need not be UTF-8, and JSON must be.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

RunState parse(const Json& json, const std::string& where) {
  const hub::Section file(json, where);
  const Json& version = json.at("version");
  if (version != 1 && version != kVersion)
    file.reject("version", "this Gradatim reads only versions 1 and 2; use a later release");
  const auto count = [&](const std::string& key) {
    const std::optional<std::int64_t> value = file.integer(key, 0, std::int64_t{1} << 62);
    if (!value) file.reject(key, "must be a whole number");
    return *value;
  };
  return {.step = count("step"),
          .position = {count("epoch"), count("row")},
          .skipped = count("skipped"),
          .skipped_in_a_row = count("skipped_in_a_row"),
          .started = count("started"),
          .data_hash = json.at("data_hash"),
          .model_hash = json.at("model_hash"),
          .weights_hash = json.at("weights_hash"),
          .is_weights_hash_sampled = version == 1,
          .ranks = count("ranks"),
          .threads = count("threads"),
          .memory_budget = count("memory_budget"),
          .settings = json.at("settings").get<KeyValues>(),
          .evaluations = json.value("evaluations", Evaluations()),
          .answers_before = json.value("answers_before", std::map<std::string, std::string>())};
}

RunState parse_text(const std::string& text, const std::filesystem::path& file) {
  try {
    return parse(Json::parse(text), file.string() + ": ");
  } catch (const Json::exception& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

}  // namespace

SavedChoices saved_choices(const RunState& state) {
  Settings saved;
  for (const auto& [key, value] : state.settings) {
    if (key == "device" || key == "train.precision") set_key(saved, key, value);
  }
  // The earliest files have no precision, since all runs were in f32.
  return {saved.device, saved.train.precision.value_or(Precision::f32)};
}

std::string to_json(const RunState& state) {
  Json settings = Json::array();
  for (const auto& [key, value] : state.settings) settings.push_back(Json::array({key, value}));
  return dump({{"version", kVersion},
               {"step", state.step},
               {"epoch", state.position.epoch},
               {"row", state.position.sequence},
               {"skipped", state.skipped},
               {"skipped_in_a_row", state.skipped_in_a_row},
               {"started", state.started},
               {"data_hash", state.data_hash},
               {"model_hash", state.model_hash},
               {"weights_hash", state.is_weights_hash_sampled ? "" : state.weights_hash},
               {"ranks", state.ranks},
               {"threads", state.threads},
               {"memory_budget", state.memory_budget},
               {"settings", settings},
               {"evaluations", state.evaluations},
               {"answers_before", state.answers_before}}) +
         "\n";
}

RunState read_run_state(const std::filesystem::path& checkpoint) {
  const ckpt::Reader reader(checkpoint);
  if (!reader.manifest().files.contains(kRunStateFile))
    fail("{} has no {}, so `gradatim train` did not save it", checkpoint.string(), kRunStateFile);
  return parse_text(reader.file(kRunStateFile), checkpoint / kRunStateFile);
}

RunState read_final_state(const std::filesystem::path& file) {
  return parse_text(read_file(file), file);
}

void adopt_weights(RunState& state, const std::optional<hub::Fingerprint>& weights,
                   const std::string& model_name) {
  const std::string whole = weights ? weights->whole.hex() : "";
  const bool is_sampled = weights && state.is_weights_hash_sampled;
  if (state.step > 0 && state.weights_hash != (is_sampled ? weights->sampled.hex() : whole)) {
    fail(
        "cannot resume, since the weights of {} are not those that the run adapted; name those "
        "in model.name",
        model_name);
  }
  state.weights_hash = whole;
  state.is_weights_hash_sampled = false;
}

std::vector<std::string> changes(const RunState& saved, const RunState& now) {
  std::vector<std::string> phrases;
  bool is_other_adapter = false;
  bool is_other_seed = false;
  bool is_other_quantization = false;
  // An earlier release had no such key. Where the key is there, it is found first.
  KeyValues before = saved.settings;
  before.emplace_back("model.quantize", "none");
  for (const auto& [key, value] : now.settings) {
    const auto old = std::ranges::find(before, key, &KeyValues::value_type::first);
    if (old == before.end() || dump(old->second) == dump(value)) continue;
    // A GPU's run has no thread count, so a change of device is the whole story.
    if (key == "train.threads" && (saved.threads == 0) != (now.threads == 0)) continue;
    phrases.push_back(fmt::format("{} was {}, and is now {}", key, old->second, value));
    is_other_adapter |= key.starts_with("lora.") && key != "lora.merge";
    is_other_seed |= key == "train.seed";
    is_other_quantization |= key == "model.quantize";
  }
  // A checkpoint leaves out frozen weights, and random ones are drawn again.
  const bool has_random_base =
      saved.weights_hash.empty() &&
      std::ranges::count(saved.settings, KeyValues::value_type("lora.rank", "none")) == 0;
  const char* fault = saved.model_hash != now.model_hash ? "another model's config.json"
                      : is_other_adapter                 ? "other lora keys"
                      : is_other_quantization            ? "its frozen weights in another form"
                      : is_other_seed && has_random_base
                          ? "another seed for its random frozen weights"
                      : saved.data_hash != now.data_hash ? "other training data"
                                                         : nullptr;
  if (fault != nullptr) {
    fail(
        "cannot resume, since the run was saved with {}{}{}. Go back to what it had, or start "
        "a new run from its model, which `gradatim consolidate` can make of a checkpoint",
        fault, phrases.empty() ? "" : ": ", fmt::join(phrases, "; "));
  }
  return phrases;
}

}  // namespace gradatim::trainer
