// `xla_steps export FOLDER` writes a small step for four devices, as gradatim_xla loads it.
// `xla_steps run FOLDER` has XlaRunner call its entry "add" once for each line of stdin.
#include <gradatim/gradatim.h>

#include <csignal>
#include <iostream>

#include "trainer/xla/xla_runner.h"

using namespace gradatim;

namespace {

const Mesh kMesh = {{"data", 2}, {"fsdp", 2}};

Tensor nested(const Tensor& x) { return mark_sharding(x, kMesh, {{"data", "fsdp"}}); }

struct Layer : nn::Module<Layer> {
  nn::EinsumLinear linear{8, 8, {.bias = false}};
  void fields(auto& visit) { visit("linear", linear); }
  Tensor forward(const Tensor& x) { return tanh(linear(x)) + sum(nested(linear.weight), 0); }
};

// Marks its weight and its result.
Tensor block(const Tensor& x, const Tensor& w) {
  return nested(tanh(matmul(x, mark_sharding(w, kMesh, {"fsdp", "data"}))));
}

struct Model {
  Buffer total{zeros({8, 2})}, wide{scalar(std::int64_t{1} << 40)};
  Buffer half{astype(arange(4), DType::bf16)};
  Parameter pure{randn({8, 8}) / 3}, checkpointed{randn({8, 8}) / 3}, scanned{randn({8, 8}) / 3};
  Parameter stacked{randn({3, 8, 8}) / 3};
  nn::PureModule<Layer> module;
  std::vector<Layer> layers{2};

  void fields(auto& visit) {
    visit("total", total);
    visit("wide", wide);
    visit("half", half);
    visit("pure", pure);
    visit("checkpointed", checkpointed);
    visit("scanned", scanned);
    visit("stacked", stacked);
    visit("module", module);
    visit("layers", layers);
  }

  Tensor add(const Tensor& x) {
    check(isfinite(x), "x is \"not\" finite, in caf\u00e9\\");
    check(x < 100, "x is large");
    total = nested(total) + x;
    wide = wide + 1;
    return sum(total);
  }

  // Each weight is marked only inside a body.
  std::vector<Tensor> slopes(const Tensor& x) {
    Tensor y = checkpoint(block)(assume_pure(block)(x, pure), Tensor(checkpointed));
    const auto cell = [&](const Tensor& carry, const Tensor& w) {
      const Tensor next = block(block(carry, w), scanned);
      return std::pair(next, sum(next));
    };
    y = nn::scan_layers(layers, module(scan(cell, y, Tensor(stacked)).first));
    return grad(sum(sin(y)), {pure, checkpointed, scanned, stacked, module.linear.weight,
                              layers[1].linear.weight});
  }
};

void export_all(Model& model, ExportedStep& step, const std::filesystem::path& folder) {
  step.add("slopes", [&](const Tensor& x) { return model.slopes(x); }, zeros({4, 8}));
  step.add("nested", [](const Tensor& x) { return assume_pure(nested)(x * 2); }, zeros({8, 2}));
  // It has no mark of its own.
  step.add(
      "pick", [&](const Tensor& i) { return gather(model.total, 0, i); },
      zeros({1, 2}, DType::i64));
  step.save(folder / "step.gstep");
  trainer::write_stablehlo(step, folder);
}

void run_each_line(ExportedStep& step, const std::filesystem::path& folder) {
  // As the trainer does, to finish its step. A child would inherit SIG_IGN.
  std::signal(SIGINT, [](int /*signal*/) {});
  trainer::XlaRunner runner(step, folder);
  std::cout << runner.devices() << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << runner.run("add", {ones({8, 2})})[0].item<float>() << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: xla_steps export|run FOLDER");
  manual_seed(0);
  Model model;
  ExportedStep step;
  step.add_state("", model);
  step.add("add", [&](const Tensor& x) { return model.add(x); }, zeros({8, 2}));
  std::string_view(argv[1]) == "run" ? run_each_line(step, argv[2])
                                     : export_all(model, step, argv[2]);
} catch (const Error& error) {
  std::cout << error.what() << '\n';
  return 1;
}
