// Everything that decides a run. The command line's keys are these fields, and document them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gradatim::trainer {

enum class Schedule : std::uint8_t { constant, linear, cosine };

struct Bytes {
  std::int64_t count = 0;
};

struct Settings {
  struct Model {
    std::filesystem::path name;
    std::optional<double> dropout;
    // Without a list, the model's repeated layer.
    std::optional<std::vector<std::string>> pure_modules;
    std::vector<std::string> checkpoint_modules;
    bool scan_layers = false;
  } model;

  struct Lora {
    // Without it, all the weights are trained, unless the model is an adapter.
    std::optional<std::int64_t> rank;
    std::optional<double> alpha;
    std::optional<std::vector<std::string>> targets;
    bool merge = false;
  } lora;

  struct Data {
    std::filesystem::path train;
    std::optional<std::int64_t> length;
    bool shuffle = true;
  } data;

  struct Train {
    std::optional<std::int64_t> steps;
    std::int64_t epochs = 1;
    std::int64_t batch = 1;
    std::int64_t seed = 0;
    bool check_nan = false;
    // For the whole process.
    std::optional<Bytes> memory_budget;
  } train;

  struct Optimizer {
    double lr = 5e-5;
    Schedule schedule = Schedule::cosine;
    std::int64_t warmup = 0;
    double clip = 1;
    double weight_decay = 0.01;
  } optimizer;

  // Its keys have no prefix.
  struct Generate {
    std::optional<std::string> prompt;
    std::int64_t tokens = 256;
    double temperature = 0.7;
    double top_p = 0.9;
    bool chat = true;
  } generate;

  std::filesystem::path output = "output";
  bool profile = false;
};

}  // namespace gradatim::trainer
