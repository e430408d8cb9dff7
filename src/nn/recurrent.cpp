#include <gradatim/recurrent.h>

#include "nn/initializers.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

// One kind of recurrence.
struct Cell {
  int gates;
  bool has_cell_state;
  // From the gates' terms for the input and for the hidden state.
  RecurrentState (*step)(const RecurrentState& last, const Tensor& of_input,
                         const Tensor& of_hidden);
};

RecurrentState lstm_step(const RecurrentState& last, const Tensor& of_input,
                         const Tensor& of_hidden) {
  const std::vector<Tensor> gates = chunk(of_input + of_hidden, 4, -1);
  const Tensor kept = sigmoid(gates[1]) * last.cell;
  const Tensor cell = kept + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(cell), cell};
}

RecurrentState gru_step(const RecurrentState& last, const Tensor& of_input,
                        const Tensor& of_hidden) {
  const std::vector<Tensor> x = chunk(of_input, 3, -1);
  const std::vector<Tensor> h = chunk(of_hidden, 3, -1);
  const Tensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {candidate + sigmoid(x[1] + h[1]) * (last.hidden - candidate)};
}

constexpr Cell kLstm{4, true, lstm_step};
constexpr Cell kGru{3, false, gru_step};

int directions(const RecurrentOptions& options) { return options.bidirectional ? 2 : 1; }

std::string suffix_for(std::int64_t layer, int direction) {
  return "_l" + std::to_string(layer) + (direction == 1 ? "_reverse" : "");
}

void add_weights(RecurrentBase& rnn, const Cell& cell, std::int64_t input_size, std::int64_t width,
                 const RecurrentOptions& options) {
  require(options.layers > 0 && options.dropout >= 0 && options.dropout <= 1, rnn.class_name(),
          ": it needs at least one layer, and a dropout from 0 to 1");
  rnn.options = options;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    for (int direction = 0; direction < directions(options); ++direction) {
      const auto add = [&](const char* name, const Shape& shape) {
        rnn.weights.emplace(name + suffix_for(layer, direction),
                            uniform_within(bound_for(width), shape));
      };
      add("weight_ih", {cell.gates * width, layer == 0 ? input_size : directions(options) * width});
      add("weight_hh", {cell.gates * width, width});
      if (!options.bias) continue;
      add("bias_ih", {cell.gates * width});
      add("bias_hh", {cell.gates * width});
    }
  }
}

// One direction of one layer: its last state, and its hidden state at each position.
std::pair<RecurrentState, Tensor> run_direction(const RecurrentBase& rnn, const Cell& cell,
                                                std::int64_t layer, int direction, const Tensor& xs,
                                                const RecurrentState& first) {
  const auto project = [&](const Tensor& x, const std::string& part) {
    const std::string name = part + suffix_for(layer, direction);
    return linear(x, rnn.weights.at("weight_" + name),
                  rnn.options.bias ? rnn.weights.at("bias_" + name).value() : Tensor());
  };
  const auto step = [&](const RecurrentState& last, const Tensor& x) {
    const Tensor of_input = project(x, "ih");
    const RecurrentState next = cell.step(last, of_input, project(last.hidden, "hh"));
    return std::pair(next, next.hidden);
  };
  return scan(step, first, xs, {.reverse = direction == 1});
}

RecurrentResult run_layers(const RecurrentBase& rnn, const Cell& cell, Tensor x,
                           const RecurrentState& first) {
  const RecurrentOptions& options = rnn.options;
  const Tensor weight = rnn.weights.at("weight_ih_l0");
  require(x.rank() == 3 && x.size(2) == weight.size(1) && x.dtype() == weight.dtype(),
          rnn.class_name(), ": the input is ", to_string(x.dtype()), x.shape(), ", but must be ",
          to_string(weight.dtype()), options.batch_first ? "[batch, length, " : "[length, batch, ",
          weight.size(1), "]");
  require(cell.has_cell_state || !first.cell.defined(),
          "GRU: it has no cell state; leave that out");
  if (options.batch_first) x = transpose(x, 0, 1);
  const Shape shape = {options.layers * directions(options), x.size(1),
                       weight.size(0) / cell.gates};
  const auto or_zeros = [&](const Tensor& given) {
    if (!given.defined()) return zeros(shape, x.dtype());
    require(given.shape() == shape, rnn.class_name(), ": the first state is ", given.shape(),
            ", but must be ", shape, ": [layers * directions, batch, hidden size]");
    return in_dtype(given, x.dtype());
  };
  const Tensor first_hidden = or_zeros(first.hidden);
  const Tensor first_cell = or_zeros(first.cell);

  std::vector<Tensor> hiddens, cells;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    if (layer > 0 && rnn.training()) x = dropout(x, options.dropout);
    std::vector<Tensor> outputs;
    for (int direction = 0; direction < directions(options); ++direction) {
      const std::size_t i = hiddens.size();
      const RecurrentState start{first_hidden[i], cell.has_cell_state ? first_cell[i] : Tensor()};
      const auto [last, output] = run_direction(rnn, cell, layer, direction, x, start);
      hiddens.push_back(last.hidden);
      cells.push_back(last.cell);
      outputs.push_back(output);
    }
    x = concat(outputs, -1);
  }
  return {options.batch_first ? transpose(x, 0, 1) : x,
          {stack(hiddens, 0), cell.has_cell_state ? stack(cells, 0) : Tensor()}};
}

}  // namespace

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& settings) {
  add_weights(*this, kLstm, input_size, hidden_size, settings);
}

RecurrentResult LSTM::forward(const Tensor& x, const RecurrentState& first) const {
  return run_layers(*this, kLstm, x, first);
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& settings) {
  add_weights(*this, kGru, input_size, hidden_size, settings);
}

RecurrentResult GRU::forward(const Tensor& x, const RecurrentState& first) const {
  return run_layers(*this, kGru, x, first);
}

}  // namespace gradatim::nn
