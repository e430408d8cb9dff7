// Runs the everyday ops, layers and optimizers, and writes what test_parts.py needs to repeat each
// in PyTorch: a safetensors file for each case, in the current folder.
#include <gradatim/gradatim.h>

using namespace gradatim;

namespace {

using Tensors = std::vector<Tensor>;
constexpr DType kF64 = DType::f64;

void add_numbered(StateDict& file, const std::string& prefix, const Tensors& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) file[prefix + std::to_string(i)] = tensors[i];
}

// Writes the inputs, the outputs, and the gradients of a random weighting of the outputs.
void record(const std::string& name, const Tensors& inputs, const Tensors& outputs,
            nn::ModuleBase* module = nullptr) {
  StateDict file;
  add_numbered(file, "input.", inputs);
  add_numbered(file, "output.", outputs);
  Tensor loss = zeros({}, kF64);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& weights = file["cotangent." + std::to_string(i)] =
        randn(outputs[i].shape(), kF64);
    loss += sum(outputs[i] * weights);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i].dtype()))
      file["gradient." + std::to_string(i)] = grad(loss, inputs[i], {.allow_unused = true});
  }
  if (module != nullptr) {
    save_weights(*module, name + ".weights");
    for (const auto& [path, parameter] : module->named_parameters())
      file["gradient." + path] = grad(loss, *parameter);
  }
  write_safetensors(name + ".case", compile([&] { return file; })());
}

Tensor drawn(const Shape& shape) { return evaluate(randn(shape, kF64)); }

void losses() {
  const Tensor x = drawn({5, 4}) * 2;
  const Tensor y = drawn({5, 4});
  const Tensor p = evaluate(softmax(y));
  const Tensor w = evaluate(rand({4}, kF64) + 0.5);
  const Tensor labels = tensor<std::int64_t>({2, -100, 0, 3, 3});
  using enum Reduction;
  for (const auto& [name, r] : {std::pair("mean", mean), {"sum", sum}, {"none", none}}) {
    record(std::string("regression-") + name, {x, y},
           {mse_loss(x, y, r), l1_loss(x, y, r), huber_loss(x, y, 1.5, r),
            smooth_l1_loss(x, y, 0.7, r), smooth_l1_loss(x, y, 0, r)});
    record(std::string("classification-") + name, {x, p, w, labels},
           {cross_entropy(x, labels, {r}), cross_entropy(x, labels, {r, -100, 0.2}),
            cross_entropy(x, labels, {r, -100, 0.2, stop_gradient(w)}),
            cross_entropy(x, p, {r, -100, 0.1, stop_gradient(w)}), nll_loss(x, labels, r),
            binary_cross_entropy(sigmoid(x), p, r), binary_cross_entropy_with_logits(x, p, {}, r),
            binary_cross_entropy_with_logits(x * 3, p, stop_gradient(w), r),
            kl_div(log_softmax(x), p, r)});
  }
  const Tensor head = drawn({6, 4});
  record("linear_cross_entropy", {x, head, labels},
         {linear_cross_entropy(x, head, labels, {.label_smoothing = 0.3}),
          linear_cross_entropy(x, head, labels, {sum, -100, 0.3})});
  const Tensor ends = tensor({0.0, 1.0, 0.0, 1.0});
  const Tensor wanted = tensor({1.0, 0.0, 0.0, 1.0});
  record("saturated", {ends},
         {binary_cross_entropy(ends, wanted, none), kl_div(log(wanted + 0.5), wanted)});
}

void arrays() {
  const Tensor x = drawn({3, 4, 5});
  const Tensor ids = tensor<std::int64_t>({2, 0, 1, 1}, {2, 2});
  const Tensor with_zeros = where(x > 1, 0, x);
  record("arrays", {x, ids},
         {eye(3, kF64), linspace(-1, 2, 7, kF64), linspace(3, 9, 1, kF64), one_hot(ids, 4), tril(x),
          tril(x, -1), triu(x, 2), flatten(x), flatten(x, 1), flatten(x, 0, -2), norm(x),
          norm(x, 1, -1, true), prod(with_zeros, 1), prod(x, {0, 2}, true), prod(ids + 1),
          split(x, 2, -1)[2], split(x, {1, 3}, 1)[1]});
  const Tensor back = ids - 2;
  record("subscripts", {x, ids},
         {x[1], x[-1][2], x[{1, -2, 3}], x[Slice{1}], x[{Slice{}, Slice{0, -1, 2}}],
          x[{Ellipsis{}, 0}], x[{NewAxis{}, 0, Ellipsis{}, NewAxis{}, Slice{-9, 9}}], x[ids],
          x[{Slice{}, back}], x[{ids, back}], x[{Slice{}, ids, ids[0]}], x[{ids, Slice{1}, back}],
          x[{0, Slice{}, ids}], x[{ids, 1, back}]});
}

void transforms() {
  const Tensor x = drawn({3, 4});
  const Tensor w = drawn({4, 4});
  const Tensor dx = drawn({3, 4});
  const Tensor dw = drawn({4, 4});
  const auto cell = [&](const Tensor& h, const Tensor& row) {
    const Tensor next = tanh(matmul(h, w) + row);
    return std::pair(next, next);
  };
  const Tensors outputs = {softmax(matmul(x, w)), layer_norm(x) * amax(w), x,
                           scan(cell, zeros({4}, kF64), x).second, sum(stop_gradient(x))};
  record("jvp", {x, w, dx, dw}, jvp(outputs, {x, w}, {dx, dw}));

  const auto slope = [&](const Tensor& row) { return grad(sum(sin(matmul(w, row))), row); };
  const auto own_gradient = [&](const Tensor& row, const Tensor& target) {
    const Tensor shared = stop_gradient(w);
    return stop_gradient(grad(mse_loss(matmul(shared, row), target), shared));
  };
  const auto pair = [](const Tensor& a, const Tensor& b) { return a * b; };
  record("vmap", {x, w, dx},
         {vmap(slope)(x), vmap(own_gradient)(x, dx), vmap(vmap(pair))(x, dx),
          vmap([](const Tensor& row) { return sort(cumsum(row, 0)).values; })(x)});
}

// The weights are drawn anew, since zeros and ones would hide a mistake.
void layer(const std::string& name, auto module, const Tensors& inputs, const auto& call) {
  module.to(kF64);
  for (Parameter* parameter : module.parameters()) *parameter = drawn(parameter->shape()) / 2;
  record(name, inputs, call(module), &module);
}

void layers() {
  const Tensor images = drawn({2, 6, 3, 5});
  const auto on_images = [&](auto& module) { return Tensors{module(images)}; };
  const auto rows = [](const Tensor& x) { return flatten(x, 1); };
  layer("sequential",
        nn::Sequential{nn::Conv2d(6, 2, 3), relu, rows, nn::Sequential{nn::Linear(6, 3), tanh}},
        {images}, on_images);
  layer("group_norm", nn::GroupNorm(3, 6), {images}, on_images);
  layer("conv_transpose2d",
        nn::ConvTranspose2d(6, 4, {3, 2},
                            {.stride = 2, .padding = {1, 0}, .output_padding = 1, .groups = 2}),
        {images}, on_images);
  layer("upsample", nn::Upsample(2), {images}, on_images);
  layer("upsample_linear", nn::Upsample(1.5, {.mode = Interpolation::linear}), {images}, on_images);

  const Tensor x = drawn({2, 4, 6});
  const Tensor memory = drawn({2, 3, 6});
  layer("conv_transpose1d", nn::ConvTranspose1d(4, 3, 3, {.dilation = 2, .bias = false}), {x},
        [&](auto& module) { return Tensors{module(x)}; });
  layer("attention", nn::MultiheadAttention(6, 2), {x, memory}, [&](auto& module) {
    return Tensors{module(x), module(x, AttentionOptions{.causal = true}), module(x[0]),
                   module(x, memory, memory * 2, AttentionOptions{.mask = arange(3) > 0})};
  });

  const Tensor hidden = drawn({4, 2, 3});
  const Tensor cell = drawn({4, 2, 3});
  const nn::RecurrentOptions deep{.layers = 2, .batch_first = true, .bidirectional = true};
  layer("lstm", nn::LSTM(6, 3, deep), {x, hidden, cell}, [&](auto& module) {
    const auto [output, state] = module(x, nn::RecurrentState{hidden, cell});
    return Tensors{output, state.hidden, state.cell};
  });
  layer("gru", nn::GRU(6, 3, deep), {x, hidden}, [&](auto& module) {
    const auto [output, state] = module(x, nn::RecurrentState{hidden});
    return Tensors{output, state.hidden};
  });
  layer("plain_gru", nn::GRU(6, 5, {.bias = false}), {x},
        [&](auto& module) { return Tensors{module(x).output}; });
}

// Five steps on a tall and a wide matrix, the second in a group of its own, under a schedule.
template <class Rule>
void optimizer(const std::string& name, const auto& options) {
  const Tensors first = {drawn({5, 3}), drawn({3, 4})};
  Parameter tall(first[0]);
  Parameter wide(first[1]);
  Rule rule({&tall, &wide}, options);
  rule.set_group({&wide}, {.lr_scale = 0.5, .weight_decay = 0.3});
  auto step = compile([&] { rule.update(grad(sum(sin(matmul(tall, wide))), {&tall, &wide})); },
                      {.record_once = true});
  const LrSchedule schedule = step_schedule(0.05, 0.5, 2);
  for (int i = 0; i < 5; ++i) {
    rule.set_lr(schedule(i));
    step();
  }
  write_safetensors(
      name + ".trained",
      {{"first.0", first[0]}, {"first.1", first[1]}, {"last.0", tall}, {"last.1", wide}});
}

void optimizers() {
  optimizer<AdamW>("adamw", AdamWOptions{});
  optimizer<SGD>("sgd", SGDOptions{.momentum = 0.9});
  optimizer<RMSprop>("rmsprop", RMSpropOptions{});
  optimizer<RMSprop>("rmsprop_centered",
                     RMSpropOptions{.alpha = 0.9, .momentum = 0.5, .centered = true});
  optimizer<Muon>("muon", MuonOptions{});
  optimizer<Muon>("muon_matched",
                  MuonOptions{.nesterov = false, .ns_steps = 3, .match_rms_adamw = true});

  StateDict rates;
  for (const auto& [name, schedule] : {std::pair("linear", linear_schedule(0.1, 0.02, 8)),
                                       {"cosine", cosine_schedule(0.1, 0.02, 12)},
                                       {"exponential", step_schedule(0.1, 0.9, 1)},
                                       {"warmup", with_warmup(3, cosine_schedule(0.1, 0, 9))}}) {
    std::vector<double> values;
    for (int i = 0; i < 12; ++i) values.push_back(schedule(i));
    rates[name] = tensor(values, {12});
  }
  write_safetensors("schedules", rates);
}

// For their distributions.
void draws() {
  nn::Sequential fresh{nn::ConvTranspose2d(64, 32, 3), nn::MultiheadAttention(96, 2)};
  save_weights(fresh, "fresh");
  nn::LSTM lstm(64, 100);
  save_weights(lstm, "fresh_lstm");
  const Tensor p = broadcast_to(tensor({0.1, 0.0, 0.6, 0.3}), {20000, 4});
  write_safetensors("draws", {{"p", p[0]},
                              {"categorical", categorical(log(p))},
                              {"bernoulli", bernoulli(p)},
                              {"normal", normal(p, p + 1)}});
}

}  // namespace

int main() {
  losses();
  arrays();
  transforms();
  layers();
  optimizers();
  draws();

  // PyTorch wrote this one.
  nn::Sequential theirs{nn::Linear(3, 4), nn::BatchNorm(4)};
  load_weights(theirs, "theirs.safetensors");
  theirs.eval();
  write_safetensors("ours", {{"output", theirs(eye(3))}});
}
