// LSTM and GRU, with PyTorch's formulas and names. Each layer and direction is one `scan`.
#pragma once

#include <gradatim/module.h>

namespace gradatim::nn {

struct RecurrentOptions {
  std::int64_t layers = 1;
  bool bias = true;
  // Whether inputs and outputs are [batch, length, ...], rather than [length, batch, ...].
  bool batch_first = false;
  // Between layers, in training mode.
  double dropout = 0;
  bool bidirectional = false;

  void fields(auto& visit) {
    visit("layers", layers);
    visit("bias", bias);
    visit("batch_first", batch_first);
    visit("dropout", dropout);
    visit("bidirectional", bidirectional);
  }
};

// Each is [layers * directions, batch, hidden size]. An undefined one stands for zeros.
struct RecurrentState {
  Tensor hidden;
  // Of an LSTM.
  Tensor cell;

  void fields(auto& visit) {
    visit("hidden", hidden);
    visit("cell", cell);
  }
};

struct RecurrentResult {
  // The last layer's hidden state at each position, with the directions side by side.
  Tensor output;
  // After the last position. Pass it to the next call to continue the sequences.
  RecurrentState state;

  void fields(auto& visit) {
    visit("output", output);
    visit("state", state);
  }
};

// What LSTM and GRU hold.
struct RecurrentBase : ModuleBase {
  // "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0", "weight_ih_l0_reverse" and so on.
  std::map<std::string, Parameter> weights;
  RecurrentOptions options;
  void fields(auto& visit) {
    visit("", weights);
    visit("options", options);
  }
};

struct LSTM : Module<LSTM, RecurrentBase> {
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& settings = {});
  RecurrentResult forward(const Tensor& x, const RecurrentState& first = {}) const;
};

struct GRU : Module<GRU, RecurrentBase> {
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& settings = {});
  RecurrentResult forward(const Tensor& x, const RecurrentState& first = {}) const;
};

}  // namespace gradatim::nn
