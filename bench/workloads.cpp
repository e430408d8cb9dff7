#include "workloads.h"

#include <fmt/format.h>
#include <gradatim/gradatim.h>

#include <array>
#include <fstream>

#include "base/error.h"
#include "hub/frozen_weights.h"

namespace gradatim::bench {
namespace {

struct Model : nn::LlamaForCausalLM {
  explicit Model(const Llama& workload)
      : LlamaForCausalLM({.vocab_size = workload.vocab,
                          .hidden_size = workload.hidden,
                          .intermediate_size = workload.ffn,
                          .num_hidden_layers = workload.layers,
                          .num_attention_heads = workload.heads,
                          .num_key_value_heads = workload.kv_heads,
                          .tie_word_embeddings = true}) {
    if (workload.lora_rank > 0) {
      nn::add_lora(*this, {.rank = workload.lora_rank});
      hub::convert_frozen(*this, DType::bf16);
    }
    // As the trainer does.
    nn::mark_pure_modules(*this, {"LlamaDecoderLayer"});
  }
};

struct Training {
  explicit Training(const Llama& workload) : model(workload) {}

  auto step(const CompileOptions& options) {
    return compile(
        [this](const Tensor& ids) {
          Tensor loss = model.loss(ids, ids);
          optimizer.update(grad(loss, model));
          return loss;
        },
        options);
  }

  Model model;
  AdamW optimizer{model, {.lr = 1e-4}};
};

}  // namespace

void save_inputs(const Options& options, const std::vector<Parameter*>& parameters,
                 const std::vector<Tensor>& rest) {
  if (options.inputs_folder.empty()) return;
  int index = 0;
  const auto save = [&](const Tensor& x) {
    std::string bytes(x.numel() * size_of(x.dtype()), '\0');
    x.copy_to(bytes.data(), x.numel(), x.dtype());
    const std::filesystem::path path = options.inputs_folder / std::to_string(index++);
    std::ofstream file(path, std::ios::binary);
    if (!(file << bytes << std::flush)) fail("cannot write {}", path.string());
  };
  for (const Parameter* parameter : parameters) save(*parameter);
  for (const Tensor& x : rest) save(x);
}

std::span<const Llama> workloads() {
  static constexpr std::array table = {
      Llama{"llama-tiny", 4, 128, 384, 4, 2, 256, /*batch=*/8, /*length=*/128},
      Llama{"llama-135m", 30, 576, 1536, 9, 3, 49152, /*batch=*/1, /*length=*/512},
      Llama{"llama-135m-2k", 30, 576, 1536, 9, 3, 49152, /*batch=*/1, /*length=*/2048},
      Llama{"llama-135m-8k", 30, 576, 1536, 9, 3, 49152, /*batch=*/8, /*length=*/1024},
      Llama{"llama-1b", 16, 2048, 8192, 32, 8, 128256, /*batch=*/2, /*length=*/2048},
      Llama{"lora-1b", 16, 2048, 8192, 32, 8, 128256, /*batch=*/2, /*length=*/2048,
            /*lora_rank=*/16},
      Llama{"lora-tiny", 1, 128, 384, 4, 2, 256, /*batch=*/2, /*length=*/128, /*lora_rank=*/16},
  };
  return table;
}

Figures measure(const Llama& workload, const Options& options) {
  Training training(workload);
  // Random weights are lazy, and the peers draw theirs before the clock starts.
  for (Parameter* parameter : training.model.parameters()) {
    if (options.planned_threads == 0) *parameter = evaluate(parameter->value());
  }
  const std::int64_t length = options.length > 0 ? options.length : workload.length;
  const Tensor tokens = evaluate(randint(0, workload.vocab, {workload.batch, length}));
  save_inputs(options, training.model.parameters(), {tokens});
  // A GPU would be idle while each call recorded the step.
  auto step = training.step({.threads = options.planned_threads,
                             .record_once = options.device != Device::cpu(),
                             .memory_budget = options.memory_budget,
                             .precision = options.precision,
                             .device = options.device});
  if (options.planned_threads > 0) return plan_step(step, tokens);
  return time_steps(step, options, [&] { return step(tokens).item<float>(); });
}

void report_compiling(const Llama& workload) {
  Training training(workload);
  auto step = training.step({});
  const auto prepare = [&](std::int64_t length) {
    const Tensor tokens =
        tensor(std::vector<std::int64_t>(workload.batch * length), {workload.batch, length});
    return time_calls(1, [&] { step.prepare(tokens); }).front();
  };
  const double first = prepare(workload.length);
  const double second = prepare(workload.length * 3 / 4 + 1);
  fmt::println(R"({{"first_s": {:.4f}, "new_length_s": {:.4f}, "new_length_kernels": {}}})", first,
               second, step.report().kernels_compiled);
}

Figures measure(const Mlp& workload, const Options& options) {
  nn::Linear first(workload.width, workload.width);
  nn::Linear second(workload.width, workload.width);
  const std::vector<Parameter*> parameters = {&first.weight, &first.bias, &second.weight,
                                              &second.bias};
  AdamW optimizer(parameters, {.lr = 1e-4});
  const Tensor inputs = evaluate(randn({workload.batch, workload.width}));
  const Tensor targets = evaluate(randn({workload.batch, workload.width}));
  save_inputs(options, parameters, {inputs, targets});
  auto step = compile(
      [&](const Tensor& x, const Tensor& y) {
        Tensor loss = mean(square(second(tanh(first(x))) - y));
        optimizer.update(grad(loss, parameters));
        return loss;
      },
      {.threads = options.planned_threads,
       .record_once = true,
       .memory_budget = options.memory_budget,
       .precision = options.precision,
       .device = options.device});
  if (options.planned_threads > 0) return plan_step(step, inputs, targets);
  return time_steps(step, options, [&] { return step(inputs, targets).item<float>(); });
}

}  // namespace gradatim::bench
