// The program that test_mpi.py launches. Its argument names one of the functions below.
#include <fmt/ranges.h>
#include <gradatim/gradatim.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "base/os.h"
#include "distributed/mpi_library.h"

using namespace gradatim;

namespace {

// One write, so that the lines of several ranks do not mix.
void say(const std::string& line) {
  fmt::println("{}", line);
  if (std::fflush(stdout) != 0) std::abort();
}

// Prints the losses, and then the weights of the last norm.
void train(const CompileOptions& options) {
  manual_seed(1);
  // The MLP's weights are large enough to travel alone, and in several of MPI's messages.
  nn::LlamaForCausalLM model({.vocab_size = 23,
                              .hidden_size = 32,
                              .intermediate_size = 2051,
                              .num_hidden_layers = 2,
                              .num_attention_heads = 2,
                              .tie_word_embeddings = true,
                              .attention_dropout = 0.2});
  AdamW optimizer(model, {.lr = 0.01, .eps = 1e-3, .clip = 0.5});
  const Mesh mesh = {{"data", options.ranks ? options.ranks->size() : 1}};
  auto step = compile(
      [&](const Tensor& tokens) {
        Tensor loss = model.loss(mark_sharding(tokens, mesh, {"data"}), tokens);
        optimizer.update(grad(loss, model));
        return loss;
      },
      options);
  std::vector<float> numbers(3);
  for (float& loss : numbers) loss = step(randint(0, 23, {6, 5})).item<float>();
  for (const float weight : model.model.norm.weight.value().to_vector<float>())
    numbers.push_back(weight);
  say(fmt::format(R"({{"numbers": {}, "threads": {}}})", numbers, step.report().threads));
}

void alone() {
  train({});
  if (os::loaded_library("libmpi.so.40") != nullptr) throw Error("MPI has been loaded");
}

void world() { train({.sharding = Sharding::zero3, .ranks = Ranks::world()}); }

// It starts MPI itself, and lends its two ranks in the opposite order.
void own() {
  const distributed::MpiLibrary& mpi = distributed::MpiLibrary::get();
  void* library = os::loaded_library("libmpi.so.40");
  const auto split =
      reinterpret_cast<decltype(&MPI_Comm_split)>(os::find_symbol(library, "MPI_Comm_split"));
  const auto c2f =
      reinterpret_cast<decltype(&MPI_Comm_c2f)>(os::find_symbol(library, "MPI_Comm_c2f"));
  int granted = 0;
  int rank = 0;
  MPI_Comm group{};
  mpi.init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted);
  mpi.comm_rank(mpi.world, &rank);
  split(mpi.world, rank / 2, -rank, &group);
  // This runs after any handler that the library may add.
  const auto finalize = [] {
    int finalized = 0;
    distributed::MpiLibrary::get().finalized(&finalized);
    if (finalized != 0 || distributed::MpiLibrary::get().finalize() != MPI_SUCCESS) std::abort();
  };
  if (std::atexit(finalize) != 0) std::abort();

  const Ranks ranks = Ranks::from_mpi(c2f(group));
  if (Ranks::world().size() != 3 || ranks.size() != (rank < 2 ? 2 : 1) ||
      ranks.rank() != (rank == 0))
    throw Error("these are not the host's ranks");
  train({.sharding = Sharding::data, .ranks = ranks});
  mpi.comm_free(&group);
}

// 256 MiB of random weights, of which a rank may only ever have a part.
void memory() {
  const Ranks ranks = Ranks::world();
  const std::int64_t before = os::peak_resident_bytes();
  std::vector<nn::Linear> layers;
  std::vector<Parameter*> parameters;
  layers.reserve(64);
  while (layers.size() < 64) parameters.push_back(&layers.emplace_back(1024, 1024).weight);
  SGD optimizer(parameters);
  auto step = compile(
      [&](Tensor x) {
        for (nn::Linear& layer : layers) x = tanh(layer(x));
        optimizer.update(grad(sum(x), parameters));
      },
      {.memory_budget = 100_MiB, .sharding = Sharding::zero3});
  step(ranks.concat(ones({1, 1024})));
  say(fmt::format(R"({{"predicted": {}, "measured": {}}})", step.report().peak_bytes(),
                  os::peak_resident_bytes() - before));
}

// After one step, rank 1 does `mishap` and rank 0 does `more` steps.
void suffer(const std::function<void()>& mishap, int more) {
  const Ranks ranks = Ranks::world();
  auto step = compile([](const Tensor& x) { return sum(x); }, {.sharding = Sharding::data});
  const Tensor x = ranks.concat(ones({1}));
  step(x);
  ranks.set_timeout(1);
  if (ranks.rank() == 1) return mishap();
  for (int i = 0; i < more; ++i) step(x);
}

void stall() { std::this_thread::sleep_for(std::chrono::minutes(10)); }

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, std::function<void()>> functions = {
      {"alone", alone},
      {"world", world},
      {"own", own},
      {"memory", memory},
      {"dies", [] { suffer([] { std::ignore = std::raise(SIGKILL); }, 1); }},
      {"leaves", [] { suffer([] {}, 1); }},
      {"stalls", [] { suffer(stall, 1); }},
      {"stalls_at_the_end", [] { suffer(stall, 0); }}};
  functions.at(argc > 1 ? argv[1] : "")();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
