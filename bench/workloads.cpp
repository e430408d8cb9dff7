#include "workloads.h"

#include <gradatim/gradatim.h>

#include <array>

namespace gradatim::bench {

std::span<const Llama> workloads() {
  static constexpr std::array table = {
      Llama{"llama-tiny", 4, 128, 384, 4, 2, 256, /*batch=*/8, /*length=*/128},
      Llama{"llama-135m", 30, 576, 1536, 9, 3, 49152, /*batch=*/1, /*length=*/512},
      Llama{"llama-135m-2k", 30, 576, 1536, 9, 3, 49152, /*batch=*/1, /*length=*/2048},
  };
  return table;
}

Figures measure(const Llama& workload, const Options& options) {
  nn::LlamaForCausalLM model({.vocab_size = workload.vocab,
                              .hidden_size = workload.hidden,
                              .intermediate_size = workload.ffn,
                              .num_hidden_layers = workload.layers,
                              .num_attention_heads = workload.heads,
                              .num_key_value_heads = workload.kv_heads,
                              .tie_word_embeddings = true});
  // As the trainer does.
  nn::mark_pure_modules(model, {"LlamaDecoderLayer"});
  // Random weights are lazy, and the peers draw theirs before the clock starts.
  for (Parameter* parameter : model.parameters()) *parameter = evaluate(parameter->value());
  const Tensor tokens = evaluate(randint(0, workload.vocab, {workload.batch, workload.length}));

  AdamW optimizer(model, {.lr = 1e-4});
  auto step = compile(
      [&](const Tensor& ids) {
        Tensor loss = model.loss(ids, ids);
        optimizer.update(grad(loss, model));
        return loss;
      },
      {.memory_budget = options.memory_budget});
  return time_steps(step, options, [&] { return step(tokens).item<float>(); });
}

}  // namespace gradatim::bench
