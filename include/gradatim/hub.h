// Pretrained language models: loading, tokenizing, generating and saving. Link Gradatim::hub.
//
//   auto pretrained = hub::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct");
//   std::cout << pretrained.generate("Name a colour.").text;
#pragma once

#include <gradatim/device.h>
#include <gradatim/lora.h>
#include <gradatim/models/causal_lm.h>
#include <gradatim/tokenizer.h>

namespace gradatim::hub {

class ModelSource;

// By default every weight is f32, and can be trained.
struct PretrainedOptions {
  // Trains new adapters instead. The other weights are frozen, in the dtype that they are stored
  // in.
  std::optional<nn::LoraOptions> lora;
  // For inference: freezes everything, in the dtype that it is stored in.
  bool frozen = false;
  // Freezes the linear layers in 4 bits. With `lora`, that is QLoRA.
  bool quantize = false;
  // Runs the layers as one scan.
  bool scan_layers = false;
  // Takes the place of each dropout probability in config.json.
  std::optional<double> dropout;
  // Whether a folder that has a config.json and no weights gives random ones, and not an error.
  bool allow_random_weights = false;
};

struct ChatMessage {
  // "system", "user" or "assistant".
  std::string role;
  std::string content;
};
using Chat = std::vector<ChatMessage>;

// The arguments of `CausalLM::loss`. Both are i64[sequences, length].
struct TokenBatch {
  Tensor tokens;
  // The tokens of the assistant's replies, and -100 elsewhere.
  Tensor labels;

  void fields(auto& visit) {
    visit("tokens", tokens);
    visit("labels", labels);
  }
};

// What is not set comes from the model's generation_config.json. A temperature above 0, a top_p or
// a top_k asks for sampling.
struct GenerateOptions {
  std::optional<std::int64_t> max_new_tokens;
  // 0 takes the likeliest token.
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<std::int64_t> top_k;
  std::optional<double> repetition_penalty;
  // Texts that end the reply, besides the model's own end markers.
  std::vector<std::string> stop;
  // Whether a prompt goes into the chat template. By default it does if the model has one.
  std::optional<bool> chat;
  // Opens each chat that has no system message of its own.
  std::optional<std::string> system;
  // By default, a seed is drawn from the generator that `manual_seed` sets.
  std::optional<std::int64_t> seed;
  Device device = {};
  // Receives the reply as it is generated, in whole characters.
  std::function<void(std::string_view)> on_text;
};

struct Generation {
  enum class End : std::uint8_t { end_marker, token_limit, out_of_positions };

  // Without the prompt or any special token.
  std::string text;
  // How many were made, including any that ended the reply.
  std::int64_t tokens = 0;
  End end = End::end_marker;
};

// A model with its tokenizer, chat template and settings. Use it from one thread at a time.
class PretrainedModel {
 public:
  // Use `from_pretrained`.
  PretrainedModel(const ModelSource& source, const PretrainedOptions& options);
  PretrainedModel(PretrainedModel&&) noexcept;
  PretrainedModel& operator=(PretrainedModel&&) noexcept;
  ~PretrainedModel();

  // It starts in evaluation mode, as in transformers.
  nn::CausalLM& model();
  const Tokenizer& tokenizer();
  // The longest sequence that the model is meant for.
  std::int64_t max_positions() const;
  // The number of logits, which may exceed the tokenizer's ids.
  std::int64_t vocabulary_size() const;
  bool has_random_weights() const;

  // For training: the chats in the model's template, padded to `length` tokens. Each length
  // compiles a program, so keep to a few. A chat that is longer, or has no reply, is an error.
  TokenBatch batch(const std::vector<Chat>& chats, std::int64_t length);

  // With the weights as they are now. It leaves the model's mode as it was.
  Generation generate(const std::string& prompt, const GenerateOptions& options = {});
  // The assistant's next message.
  Generation reply(const Chat& chat, const GenerateOptions& options = {});

  // Makes a new folder, which appears whole or not at all. It holds the model as transformers loads
  // it, or only the adapters, as PEFT does.
  void save_pretrained(const std::filesystem::path& folder);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// `name` is a folder or a name on the Hugging Face Hub, of a model or of a LoRA adapter. An adapter
// comes with its base, and can be trained further.
PretrainedModel from_pretrained(const std::string& name, const PretrainedOptions& options = {});

}  // namespace gradatim::hub
