#include "trainer/config/keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/os.h"
#include "base/units.h"
#include "trainer/config/key_distance.h"

namespace gradatim::trainer {
namespace {

using std::filesystem::path;
using Names = std::vector<std::string>;

struct Key {
  std::string_view name;
  std::variant<path*, bool*, Schedule*, Sharding*, std::optional<Precision>*, DeviceChoice*,
               Bandwidth*, std::int64_t*, double*, std::optional<std::int64_t>*,
               std::optional<double>*, Names*, std::optional<Names>*, std::optional<Bytes>*,
               std::optional<std::string>*, std::optional<bool>*, Quantization*, Texts*>
      field;
  std::string_view meaning;
  // The range of a number.
  std::int64_t low = 0;
  std::int64_t high = 1'000'000'000;
};

std::vector<Key> keys_of(Settings& s) {
  return {
      {"model.name", &s.model.name, "a Hugging Face name or a folder; required"},
      {"model.dropout", &s.model.dropout, "overrides every dropout in config.json", 0, 1},
      {"model.pure_modules", &s.model.pure_modules,
       "classes to record once: LlamaMLP,Linear or none; auto is the repeated layer"},
      {"model.checkpoint_modules", &s.model.checkpoint_modules,
       "classes whose values are computed again for the gradient"},
      {"model.scan_layers", &s.model.scan_layers, "run the layers as one scan"},
      {"model.sharding", &s.model.sharding, "data or zero3, over several ranks or XLA's devices"},
      {"model.mesh", &s.model.mesh, "with device=xla, a layout such as data:2,fsdp:2,tensor:2"},
      {"model.quantize", &s.model.quantize, "nf4 holds the frozen weights in 4 bits, for QLoRA"},
      {"lora.rank", &s.lora.rank, "train adapters of this rank, such as 8, and freeze the rest", 1,
       4096},
      {"lora.alpha", &s.lora.alpha, "scales the adapters by alpha / rank; else twice the rank"},
      {"lora.targets", &s.lora.targets,
       "layers to adapt: q_proj,v_proj; auto or all-linear is all but the head"},
      {"lora.merge", &s.lora.merge, "save a plain model with the adapters added in"},
      {"data.train", &s.data.train,
       "files, folders, globs or a data set on the Hub: a.jsonl,b/*.csv"},
      {"data.eval", &s.data.eval, "held-out data to measure the loss on; else the valid split"},
      {"data.eval_fraction", &s.data.eval_fraction,
       "hold out this part of data.train instead, such as 0.05", 0, 1},
      {"data.prompt", &s.data.prompt, "the column that holds the prompt"},
      {"data.completion", &s.data.completion, "the column to learn after the prompt"},
      {"data.text", &s.data.text, "the column to learn whole"},
      {"data.messages", &s.data.messages, "the column that holds a chat"},
      {"data.length", &s.data.length,
       "tokens in a sequence; else 512, or more if the examples need it", 2},
      {"data.shuffle", &s.data.shuffle, "put the sequences in a new order each epoch"},
      {"data.pack", &s.data.pack, "put several examples in a sequence"},
      {"data.show", &s.data.show, "print this sequence, from 1, with its loss mask, and stop", 1},
      {"train.steps", &s.train.steps, "steps to take; overrides train.epochs", 1},
      {"train.epochs", &s.train.epochs, "passes over the data, such as 3 or 0.5"},
      {"train.batch", &s.train.batch, "sequences in a micro-batch on one process", 1},
      {"train.accumulate", &s.train.accumulate, "micro-batches in a step", 1},
      {"train.seed", &s.train.seed, "seeds shuffling, dropout and random weights", 0, INT64_MAX},
      {"train.precision", &s.train.precision,
       "f32, or bf16 for products and activations; auto is bf16 on a GPU"},
      {"train.eval_every", &s.train.eval_every, "steps between evaluations; else each epoch", 1},
      {"train.keep_best", &s.train.keep_best, "keep the model of the lowest held-out loss too"},
      {"train.patience", &s.train.patience, "stop after this many evaluations with no new best", 1},
      {"train.samples", &s.train.samples,
       "prompts that the report answers before and after; else 3", 0, 100},
      {"train.save_every", &s.train.save_every, "steps between checkpoints, or 0; else 15 minutes"},
      {"train.keep_checkpoints", &s.train.keep_checkpoints, "how many of the latest to keep", 1},
      {"train.resume", &s.train.resume, "go on from the latest checkpoint in output"},
      {"train.max_skips", &s.train.max_skips, "steps in a row that may be not finite; else 5"},
      {"train.check_nan", &s.train.check_nan, "stop at the first op that makes a NaN; slower"},
      {"train.memory_budget", &s.train.memory_budget,
       "the most that the process, or its GPU, may hold: 2400MiB; auto fits either"},
      {"train.threads", &s.train.threads, "for each process; else its share of the machine", 1,
       1024},
      {"optimizer.lr", &s.optimizer.lr, "AdamW's highest learning rate"},
      {"optimizer.schedule", &s.optimizer.schedule, "constant, or a linear or cosine decay to 0"},
      {"optimizer.warmup", &s.optimizer.warmup,
       "steps over which the rate first rises from 0, or a fraction of the run"},
      {"optimizer.clip", &s.optimizer.clip, "the most that the gradient norm may be; 0 is off"},
      {"optimizer.weight_decay", &s.optimizer.weight_decay, "spares norms and biases"},
      {"cluster.ranks", &s.cluster.ranks,
       "the processes to train on, one for each GPU or share of the cores", 1, 1 << 20},
      {"cluster.bandwidth", &s.cluster.bandwidth,
       "for explain, what each can send: 10Gbit or 1.25GB"},
      {"cluster.latency", &s.cluster.latency, "for explain, the seconds that a message takes", 0,
       10},
      {"cluster.timeout", &s.cluster.timeout,
       "the seconds to wait for a rank before ending the job", 1},
      {"gpu.memory", &s.gpu.memory,
       "for explain, the card's size; auto is this machine's, or 80GiB"},
      {"prompt", &s.generate.prompt, "the text for generate; without one it reads standard input"},
      {"prompts", &s.generate.prompts, "a file of independent prompts, to answer as JSONL"},
      {"system", &s.generate.system, "the system message of a chat"},
      {"tokens", &s.generate.tokens, "the most to make for each prompt; else the model's, or 256",
       1},
      {"temperature", &s.generate.temperature, "0 takes the likeliest token; else the model's"},
      {"top_p", &s.generate.top_p, "sample from the likeliest tokens that add up to this", 0, 1},
      {"top_k", &s.generate.top_k, "sample from this many of the likeliest tokens; 0 is all"},
      {"repetition_penalty", &s.generate.repetition_penalty,
       "above 1, makes the tokens seen so far less likely", 0, 100},
      {"stop", &s.generate.stop, R"(a text that ends a reply, or several: ["###","Q:"])"},
      {"chat", &s.generate.chat, "make the prompt a user's message; else as it was trained"},
      {"output", &s.output, "the folder to write to"},
      {"profile", &s.profile, "time the last step by scope, and write trace.json"},
      {"device", &s.device, "cpu, cuda or cuda:1 for an NVIDIA GPU, or xla for what JAX finds"},
  };
}

// In the order of each enum.
Names names_of(Schedule /*kind*/) { return {"constant", "linear", "cosine"}; }
Names names_of(Sharding /*kind*/) { return {"none", "data", "zero3"}; }
Names names_of(Precision /*kind*/) { return {"f32", "bf16"}; }
Names names_of(Quantization /*kind*/) { return {"none", "nf4"}; }

template <class T>
concept Choice = std::is_enum_v<T>;

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

// ---- From text

void parse(const Key& /*key*/, std::string_view text, path& value) {
  // Shells leave the tilde in data.train=~/book.txt alone, as YAML does.
  const std::optional<std::string> home = os::environment("HOME");
  value = home && text.starts_with("~/") ? path(*home) / text.substr(2) : path(text);
}

void parse(const Key& /*key*/, std::string_view text, std::string& value) { value = text; }

void parse(const Key& key, std::string_view text, bool& value) {
  const std::string word = lower(text);
  value = word == "true" || word == "yes" || word == "on" || word == "1";
  if (!value && word != "false" && word != "no" && word != "off" && word != "0") {
    fail("{} is {:?}, but must be true or false", key.name, text);
  }
}

template <Choice T>
void parse(const Key& key, std::string_view text, T& value) {
  const Names names = names_of(value);
  const auto found = std::ranges::find(names, lower(text));
  if (found == names.end()) {
    fail("{} is {:?}, but must be {} or {}", key.name, text,
         fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  }
  value = static_cast<T>(found - names.begin());
}

void parse(const Key& key, std::string_view text, std::optional<Precision>& value) {
  value.reset();
  if (lower(text) != "auto") parse(key, text, value.emplace());
}

void parse(const Key& key, std::string_view text, DeviceChoice& value) {
  const std::string name = lower(text);
  value = {.is_xla = name == "xla", .is_default = false};
  try {
    if (!value.is_xla) value.native = Device::parse(name);
  } catch (const Error&) {
    fail("{} is {:?}, but must be cpu, cuda, a numbered GPU such as cuda:1, or xla", key.name,
         text);
  }
}

// In bits, as "10Gbit" or "10Gbps", or in bytes, as "1.25GB". Either may end in "/s".
void parse(const Key& key, std::string_view text, Bandwidth& value) {
  std::string size = lower(text);
  if (size.ends_with("/s")) size.resize(size.size() - 2);
  const bool in_bits = size.ends_with("bit") || size.ends_with("bps");
  if (in_bits) size.resize(size.size() - 2);
  const std::optional<std::int64_t> count = parse_bytes(size);
  // "10Gb" would be read as bytes, and is meant as bits.
  if (!count || (!in_bits && text.find('b') != std::string_view::npos))
    fail("{} is {:?}, but must be a rate with a unit, such as 10Gbit or 1.25GB", key.name, text);
  value = {static_cast<double>(*count) / (in_bits ? 8 : 1)};
}

// "[A, B]", or "A,B" for shells that take brackets for a pattern. "[]" and "none" are empty.
void parse(const Key& key, std::string_view text, Names& value) {
  value.clear();
  if (lower(text) == "none") return;
  std::string list(text);
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  std::erase_if(list, [](char c) { return c == ' ' || c == '"' || c == '\''; });
  if (list.find_first_of("[]") != std::string::npos) {
    fail("{} is {:?}, but must be a list such as [A,B], with no spaces", key.name, text);
  }
  for (const auto name : std::views::split(list, ',')) {
    if (!name.empty()) value.emplace_back(name.begin(), name.end());
  }
}

void parse(const Key& key, std::string_view text, std::optional<Names>& value) {
  value.reset();
  if (lower(text) != "auto") parse(key, text, value.emplace());
  // PEFT's word for the layers that auto picks.
  if (key.name == "lora.targets" && value == Names{"all-linear"}) value.reset();
}

// A text such as [END] is no JSON, and so stands for itself.
void parse(const Key& key, std::string_view text, Texts& value) {
  const auto list = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const bool is_list = list.is_array() && std::ranges::all_of(list, &nlohmann::json::is_string);
  if (!is_list && text.starts_with("[\""))
    fail(R"({} is {}, but a list must be JSON, such as ["a","b"])", key.name, text);
  value.items = is_list ? list.get<Names>() : Names{std::string(text)};
  if (std::ranges::count(value.items, "") > 0) fail("{} has an empty text; remove it", key.name);
}

void parse(const Key& key, std::string_view text, std::optional<Bytes>& value) {
  value.reset();
  if (lower(text) == "auto") return;
  const std::optional<std::int64_t> bytes = parse_bytes(text);
  if (!bytes)
    fail("{} is {:?}, but must be auto or a size with a unit, such as 2400MiB or 1.5GB", key.name,
         text);
  value = {*bytes};
}

template <class Number>
  requires std::is_arithmetic_v<Number>
void parse(const Key& key, std::string_view text, Number& value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(&text.front(), end, value);
  const bool in_range =
      value >= static_cast<Number>(key.low) && value <= static_cast<Number>(key.high);
  if (error != std::errc() || stop != end || !in_range) {
    fail("{} is {:?}, but must be a {}number from {} to {}", key.name, text,
         std::is_integral_v<Number> ? "whole " : "", key.low, key.high);
  }
}

template <class T>
void parse(const Key& key, std::string_view text, std::optional<T>& value) {
  parse(key, text, value.emplace());
}

// ---- To text

std::string show(const path& value) { return value.empty() ? "none" : value.string(); }
std::string show(Choice auto value) { return names_of(value).at(static_cast<int>(value)); }
std::string show(const std::optional<Precision>& value) { return value ? show(*value) : "auto"; }
std::string show(const DeviceChoice& value) {
  return value.is_xla ? "xla" : to_string(value.native);
}
std::string show(Bandwidth value) {
  return fmt::format("{}Gbit", value.bytes_per_second * 8 / 1e9);
}
std::string show(const Names& value) { return fmt::format("[{}]", fmt::join(value, ",")); }
std::string show(const std::optional<Names>& value) { return value ? show(*value) : "auto"; }
std::string show(const std::optional<Bytes>& value) {
  if (!value) return "auto";
  constexpr std::int64_t kMiB = 1 << 20;
  return value->count % kMiB == 0 ? fmt::format("{}MiB", value->count / kMiB)
                                  : fmt::format("{}B", value->count);
}
std::string show(const Texts& value) {
  if (value.items.size() > 1) return fmt::format("[{:?}]", fmt::join(value.items, ","));
  return value.items.empty() ? "none" : value.items.front();
}
std::string show(const std::string& value) { return value; }
template <class Number>
  requires std::is_arithmetic_v<Number>
std::string show(Number value) {
  return fmt::to_string(value);
}
template <class T>
std::string show(const std::optional<T>& value) {
  return value ? show(*value) : "none";
}

std::string value_of(const Key& key) {
  return std::visit([](const auto* field) { return show(*field); }, key.field);
}

// What a range does not say.
void check_numbers(const Settings& settings) {
  if (settings.train.epochs == 0) fail("train.epochs is 0, but must be more, such as 3 or 0.5");
  if (settings.data.eval_fraction == 1)
    fail("data.eval_fraction is 1, which leaves nothing to learn; give a part, such as 0.05");
  if (const double warmup = settings.optimizer.warmup; warmup > 1 && warmup != std::floor(warmup)) {
    fail("optimizer.warmup is {}, but must be a whole number of steps, or a fraction below 1",
         warmup);
  }
}

}  // namespace

void set_key(Settings& settings, std::string_view key, std::string_view value) {
  const std::vector<Key> keys = keys_of(settings);
  const auto found = std::ranges::find(keys, key, &Key::name);
  if (found == keys.end()) reject_key(key);
  if (value.empty()) fail("{} has no value; give it one, or leave the key out", key);
  std::visit([&](auto* field) { parse(*found, value, *field); }, found->field);
  check_numbers(settings);
}

bool is_key(std::string_view name) {
  Settings settings;
  return std::ranges::count(keys_of(settings), name, &Key::name) > 0;
}

bool is_list_key(std::string_view name) {
  Settings settings;
  return std::ranges::any_of(keys_of(settings), [&](const Key& key) {
    return key.name == name && (std::holds_alternative<Names*>(key.field) ||
                                std::holds_alternative<std::optional<Names>*>(key.field));
  });
}

bool is_data_key(std::string_view name) { return name == "data.train" || name == "data.eval"; }

bool is_texts_key(std::string_view name) {
  Settings settings;
  return std::ranges::any_of(keys_of(settings), [&](const Key& key) {
    return key.name == name && std::holds_alternative<Texts*>(key.field);
  });
}

bool is_section(std::string_view name) {
  Settings settings;
  return std::ranges::any_of(keys_of(settings), [&](const Key& key) {
    return key.name.starts_with(std::string(name) + ".");
  });
}

void reject_key(std::string_view name) {
  Settings settings;
  const std::string typed = lower(name);
  const auto distance = [&](const Key& key) { return key_distance(typed, key.name); };
  const Key nearest = std::ranges::min(keys_of(settings), {}, distance);
  if (distance(nearest) == kFarKey) fail("unknown key {:?}; --help lists the keys", name);
  fail("unknown key {:?}; the nearest is {}, and --help lists them all", name, nearest.name);
}

std::string describe_keys(Command command) {
  Settings defaults;
  constexpr std::string_view kLine = "  {:<26}{:<9}{}\n";
  std::string text = fmt::format(kLine, "KEY", "DEFAULT", "MEANING");
  for (const Key& key : keys_of(defaults)) {
    if (is_used_by(command, key.name))
      text += fmt::format(kLine, key.name, value_of(key), key.meaning);
  }
  return text;
}

bool is_used_by(Command command, std::string_view key) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, key) > 0;
  };
  const bool generates = is_among({"prompt", "prompts", "system", "tokens", "temperature", "top_p",
                                   "top_k", "repetition_penalty", "stop", "chat"});
  const bool predicts = is_among({"cluster.bandwidth", "cluster.latency", "gpu.memory"});
  const bool drives_the_loop =
      is_among({"data.shuffle", "data.show", "lora.merge", "train.steps", "train.epochs",
                "train.eval_every", "train.keep_best", "train.patience", "train.samples",
                "train.save_every", "train.keep_checkpoints", "train.resume", "optimizer.schedule",
                "optimizer.warmup", "cluster.timeout"});
  switch (command) {
    case Command::train: return !generates && !predicts;
    case Command::eval:
      return (key.starts_with("data.") && !drives_the_loop) ||
             is_among({"model.name", "model.quantize", "train.batch", "train.seed",
                       "train.precision", "train.memory_budget", "train.threads", "device"});
    case Command::explain:
      return !generates && !drives_the_loop && !is_among({"output", "train.seed"});
    case Command::export_step:
      return !generates && !predicts && !drives_the_loop &&
             !is_among({"train.accumulate", "train.max_skips", "train.check_nan", "train.threads",
                        "profile"});
    case Command::generate:
      return generates ||
             is_among({"model.name", "model.quantize", "data.prompt", "data.completion",
                       "data.text", "data.messages", "train.seed", "device"});
    case Command::tokenize: return key == "model.name";
  }
  return false;
}

KeyValues training_keys(Settings settings) {
  constexpr auto kOthers = std::to_array<std::string_view>({"data.show", "train.resume", "output"});
  KeyValues values;
  for (const Key& key : keys_of(settings)) {
    if (is_used_by(Command::train, key.name) && std::ranges::count(kOthers, key.name) == 0)
      values.emplace_back(key.name, value_of(key));
  }
  return values;
}

}  // namespace gradatim::trainer
