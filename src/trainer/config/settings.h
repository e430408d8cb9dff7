// Everything that decides a run. The command line's keys are these fields, and document them.
#pragma once

#include <gradatim/base.h>
#include <gradatim/ranks.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gradatim::trainer {

enum class Schedule : std::uint8_t { constant, linear, cosine };

enum class Precision : std::uint8_t { f32, bf16 };

enum class Device : std::uint8_t { cpu, xla };

struct Bytes {
  std::int64_t count = 0;
};

struct Bandwidth {
  double bytes_per_second = 0;
};

struct Settings {
  struct Model {
    std::filesystem::path name;
    std::optional<double> dropout;
    // Defaults to the model's repeated layer.
    std::optional<std::vector<std::string>> pure_modules;
    std::vector<std::string> checkpoint_modules;
    bool scan_layers = false;
    Sharding sharding = Sharding::none;
    std::optional<std::string> mesh;
  } model;

  struct Lora {
    // If unset, all the weights are trained, unless the model is an adapter.
    std::optional<std::int64_t> rank;
    std::optional<double> alpha;
    std::optional<std::vector<std::string>> targets;
    bool merge = false;
  } lora;

  struct Data {
    std::filesystem::path train;
    std::filesystem::path eval;
    std::optional<std::int64_t> length;
    bool shuffle = true;
    bool pack = false;
    std::optional<std::int64_t> show;
  } data;

  struct Train {
    std::optional<std::int64_t> steps;
    std::int64_t epochs = 1;
    std::int64_t batch = 1;
    std::int64_t accumulate = 1;
    std::int64_t seed = 0;
    std::optional<std::int64_t> eval_every;
    std::optional<std::int64_t> save_every;
    std::int64_t keep_checkpoints = 2;
    bool resume = false;
    std::optional<std::int64_t> max_skips;
    bool check_nan = false;
    // For the whole process.
    std::optional<Bytes> memory_budget;
    std::optional<std::int64_t> threads;
    Precision precision = Precision::f32;
  } train;

  struct Optimizer {
    double lr = 5e-5;
    Schedule schedule = Schedule::cosine;
    std::int64_t warmup = 0;
    double clip = 1;
    double weight_decay = 0.01;
  } optimizer;

  struct Cluster {
    std::optional<std::int64_t> ranks;
    Bandwidth bandwidth{1.25e9};
    double latency = 50e-6;
    std::int64_t timeout = 600;
  } cluster;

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
  Device device = Device::cpu;
};

inline DType precision_of(const Settings& settings) {
  return settings.train.precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace gradatim::trainer
