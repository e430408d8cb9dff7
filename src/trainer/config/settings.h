// Everything that decides a run. The command line's keys are these fields, and document them.
#pragma once

#include <gradatim/base.h>
#include <gradatim/device.h>
#include <gradatim/ranks.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gradatim::trainer {

enum class Schedule : std::uint8_t { constant, linear, cosine };

enum class Precision : std::uint8_t { f32, bf16 };

enum class Quantization : std::uint8_t { none, nf4 };

// The `device` key: one of our own devices, or those that JAX finds.
struct DeviceChoice {
  // The CPU, if `is_xla`.
  Device native;
  bool is_xla = false;
  // Whether the key was left out.
  bool is_default = true;

  bool is_cpu() const { return !is_xla && !is_gpu(); }
  bool is_gpu() const { return native.kind() == Device::Kind::cuda; }
};

// Texts that may hold any character: one as it stands, or several as a JSON array.
struct Texts {
  std::vector<std::string> items;
};

struct Bytes {
  std::int64_t count = 0;
};

struct Bandwidth {
  double bytes_per_second = 0;
};

// data.length, unless the model has fewer positions or the examples need more.
inline constexpr std::int64_t kDefaultLength = 512;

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
    Quantization quantize = Quantization::none;
  } model;

  struct Lora {
    // If unset, all the weights are trained, unless the model is an adapter.
    std::optional<std::int64_t> rank;
    std::optional<double> alpha;
    std::optional<std::vector<std::string>> targets;
    bool merge = false;
  } lora;

  struct Data {
    // As typed. Each may also be a glob, a list or a name on the Hub: see data/sources.h.
    std::filesystem::path train;
    std::filesystem::path eval;
    std::optional<double> eval_fraction;
    // The fields of a record that hold these, if they have other names.
    std::optional<std::string> prompt, completion, text, messages;
    std::optional<std::int64_t> length;
    bool shuffle = true;
    bool pack = false;
    std::optional<std::int64_t> show;
  } data;

  struct Train {
    std::optional<std::int64_t> steps;
    double epochs = 1;
    std::int64_t batch = 1;
    std::int64_t accumulate = 1;
    std::int64_t seed = 0;
    std::optional<std::int64_t> eval_every;
    bool keep_best = true;
    std::optional<std::int64_t> patience;
    std::optional<std::int64_t> samples;
    std::optional<std::int64_t> save_every;
    std::int64_t keep_checkpoints = 2;
    bool resume = false;
    std::optional<std::int64_t> max_skips;
    bool check_nan = false;
    // For the whole process; on a GPU, for what it holds on the card.
    std::optional<Bytes> memory_budget;
    std::optional<std::int64_t> threads;
    std::optional<Precision> precision;
  } train;

  struct Optimizer {
    double lr = 5e-5;
    Schedule schedule = Schedule::cosine;
    // In steps, or below 1 as a fraction of the run.
    double warmup = 0;
    double clip = 1;
    double weight_decay = 0.01;
  } optimizer;

  struct Cluster {
    std::optional<std::int64_t> ranks;
    Bandwidth bandwidth{1.25e9};
    double latency = 50e-6;
    std::int64_t timeout = 600;
  } cluster;

  struct Gpu {
    // The size of the card that `explain` plans for.
    std::optional<Bytes> memory;
  } gpu;

  // Its keys have no prefix. What they leave unset, the model decides.
  struct Generate {
    std::optional<std::string> prompt;
    std::filesystem::path prompts;
    std::optional<std::string> system;
    std::optional<std::int64_t> tokens;
    std::optional<double> temperature;
    std::optional<double> top_p;
    std::optional<std::int64_t> top_k;
    std::optional<double> repetition_penalty;
    Texts stop;
    std::optional<bool> chat;
  } generate;

  std::filesystem::path output = "output";
  bool profile = false;
  DeviceChoice device;
};

inline Precision default_precision(const DeviceChoice& device) {
  return device.is_gpu() ? Precision::bf16 : Precision::f32;
}

inline DType precision_of(const Settings& settings) {
  const Precision precision = settings.train.precision.value_or(default_precision(settings.device));
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace gradatim::trainer
