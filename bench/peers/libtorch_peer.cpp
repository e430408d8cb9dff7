// Times a workload of workloads.py in libtorch. bench/libtorch.py builds and runs it.
//
//   libtorch-peer WORKLOAD --steps N --turns --inputs FOLDER --threads N
//
// FOLDER holds the weights and data, as `gradatim-bench --save-inputs` writes them.
#include <sys/resource.h>
#include <torch/torch.h>

#include <filesystem>
#include <functional>
#include <map>

#include "../timing.h"

namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
// Returns the loss.
using Step = std::function<Tensor()>;

struct Inputs {
  Tensor data(const std::string& name, at::IntArrayRef shape,
              torch::Dtype dtype = torch::kFloat) const {
    const auto count = c10::multiply_integers(shape);
    return torch::from_file((folder / name).string(), false, count, dtype).view(shape).clone();
  }
  Tensor leaf(const std::string& name, at::IntArrayRef shape) {
    return leaves.emplace_back(data(name, shape).requires_grad_());
  }

  std::filesystem::path folder;
  Tensors leaves;
};

// torch::optim::AdamW has no fused form, so this calls the kernel of Python's `fused=True`.
Step with_adamw(const Tensors& weights, const Step& loss_of) {
  Tensors means, squares;
  for (const Tensor& weight : weights) {
    means.push_back(torch::zeros_like(weight));
    squares.push_back(torch::zeros_like(weight));
  }
  const Tensors counts(weights.size(), torch::zeros({}));
  return [=] {
    const Tensor loss = loss_of();
    const Tensors gradients = torch::autograd::grad({loss}, weights);
    const torch::NoGradGuard no_grad;
    counts[0].add_(1);
    at::_fused_adamw_(weights, gradients, means, squares, {}, counts, /*lr=*/1e-4, 0.9, 0.999,
                      /*weight_decay=*/0.01, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false);
    return loss;
  };
}

Step with_gradients(const Tensors& leaves, const Step& loss_of) {
  return [=] {
    const Tensor loss = loss_of();
    torch::autograd::grad({loss}, leaves);
    return loss;
  };
}

Step mlp(Inputs& in) {
  const Tensor w1 = in.leaf("0", {32, 32}), b1 = in.leaf("1", {32});
  const Tensor w2 = in.leaf("2", {32, 32}), b2 = in.leaf("3", {32});
  const Tensor x = in.data("4", {16, 32}), y = in.data("5", {16, 32});
  return with_adamw(
      in.leaves, [=] { return at::mse_loss(at::linear(at::linear(x, w1, b1).tanh(), w2, b2), y); });
}

// torch::nn::GRU has no layer norm, so this is a loop. One product takes the inputs of all steps.
Step gru(Inputs& in) {
  const Tensor w = in.leaf("0", {64, 192}), u = in.leaf("1", {64, 192});
  const Tensor xs = in.leaf("2", {512, 16, 64});
  return with_gradients(in.leaves, [=] {
    Tensor h = torch::zeros({16, 64});
    Tensors outputs;
    for (const Tensor& projected : xs.matmul(w).unbind()) {
      const Tensors from_x = projected.chunk(3, -1);
      const Tensors from_h = at::layer_norm(h.mm(u), {192}).chunk(3, -1);
      const Tensor reset = (from_x[0] + from_h[0]).sigmoid();
      const Tensor keep = (from_x[1] + from_h[1]).sigmoid();
      h = outputs.emplace_back(from_x[2].addcmul(reset, from_h[2]).tanh().lerp(h, keep));
    }
    return torch::stack(outputs).square().mean();
  });
}

// The cell is that of torch::nn::LSTM, which runs the whole sequence in one oneDNN call.
Step lstm(Inputs& in) {
  torch::nn::LSTM layer(64, 64);
  Tensors leaves = layer->parameters();
  const Tensors values = {in.data("0", {64, 256}).t(), in.data("1", {64, 256}).t(),
                          in.data("2", {256}), torch::zeros({256})};
  for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i].detach().copy_(values[i]);
  const Tensor xs = leaves.emplace_back(in.leaf("3", {512, 16, 64}));
  return with_gradients(leaves, [=]() mutable { return std::get<0>(layer(xs)).square().mean(); });
}

Step llama_tiny(Inputs& in) {
  constexpr std::int64_t layers = 4, width = 128, ffn = 384, head = 32, kv = 64, vocab = 256;
  constexpr std::int64_t batch = 8, length = 128;
  struct Layer {
    Tensor q, k, v, o, gate, up, down, norm1, norm2;
  };
  int next = 0;
  const auto weight = [&](at::IntArrayRef shape) { return in.leaf(std::to_string(next++), shape); };
  const Tensor embedding = weight({vocab, width});
  std::vector<Layer> stack;
  for (int i = 0; i < layers; ++i) {
    stack.push_back({weight({width, width}), weight({kv, width}), weight({kv, width}),
                     weight({width, width}), weight({ffn, width}), weight({ffn, width}),
                     weight({width, ffn}), weight({width}), weight({width})});
  }
  const Tensor last_norm = weight({width});
  const Tensor tokens = in.data(std::to_string(next), {batch, length}, torch::kLong);
  const Tensor angle = torch::arange(length).outer(at::pow(1e4, -torch::arange(0, head, 2) / head));
  const Tensor cos = angle.cos().repeat({1, 2}), sin = torch::cat({-angle.sin(), angle.sin()}, 1);

  return with_adamw(in.leaves, [=] {
    const auto norm = [&](const Tensor& x, const Tensor& gain) {
      return at::rms_norm(x, {width}, gain, 1e-6);
    };
    const auto rope = [&](const Tensor& x) { return (x * cos).addcmul(x.roll(head / 2, -1), sin); };
    Tensor x = at::embedding(embedding, tokens);
    for (const Layer& layer : stack) {
      Tensor y = norm(x, layer.norm1);
      const auto heads = [&](const Tensor& projection) {
        return at::linear(y, projection).view({batch, length, -1, head}).transpose(1, 2);
      };
      const Tensor mixed = at::scaled_dot_product_attention(
          rope(heads(layer.q)), rope(heads(layer.k)), heads(layer.v), {}, 0, /*is_causal=*/true, {},
          /*enable_gqa=*/true);
      x = x + at::linear(mixed.transpose(1, 2).flatten(2), layer.o);
      y = norm(x, layer.norm2);
      x = x + at::linear(at::silu(at::linear(y, layer.gate)) * at::linear(y, layer.up), layer.down);
    }
    const Tensor logits = at::linear(norm(x, last_norm).slice(1, 0, -1), embedding);
    return at::cross_entropy_loss(logits.flatten(0, 1), tokens.slice(1, 1).flatten());
  });
}

}  // namespace

int main(int argc, char** argv) {
  using namespace gradatim::bench;
  const std::vector<std::string> args(argv + 1, argv + argc);
  const auto option = [&](const std::string& name) {
    return args.at(std::ranges::find(args, name) - args.begin() + 1);
  };
  const std::map<std::string, Step (*)(Inputs&)> workloads = {
      {"mlp", mlp}, {"gru-scan", gru}, {"lstm-scan", lstm}, {"llama-tiny", llama_tiny}};
  torch::set_num_threads(std::stoi(option("--threads")));
  Inputs inputs{option("--inputs")};
  const Step step = workloads.at(args.at(0))(inputs);

  float loss = 0;
  const auto one = [&] { loss = step().item<float>(); };
  const double first = time_calls(1, one).front();
  const float first_loss = loss;
  one();
  const std::vector<double> later = time_turns(std::stoi(option("--steps")), one);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf(R"({"peer": "libtorch", "workload": "%s", "first_step_s": %.3f, "step_s": %.9f, )"
              R"("peak_rss_mib": %ld, "first_loss": %.7g, "last_loss": %.7g})"
              "\n",
              args[0].c_str(), first, later.empty() ? 0 : median(later), usage.ru_maxrss / 1024,
              first_loss, loss);
}
