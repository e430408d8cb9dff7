#include <gradatim/hub.h>

#include "base/block_reader.h"
#include "base/error.h"
#include "base/files.h"
#include "base/threads.h"
#include "compile/run/compute.h"
#include "data/batch.h"
#include "data/encoder.h"
#include "generate/decoding_mode.h"
#include "generate/generator.h"
#include "hub/text_file.h"
#include "nn/linear_layers.h"

namespace gradatim::hub {
namespace {

using generate::Decoding;
using generate::DecodingMode;
using generate::Generator;
using generate::Prompter;
using generate::read_decoding;

std::optional<nn::LoraOptions> adapters_for(nn::ModuleBase& model, const ModelSource& source,
                                            const PretrainedOptions& options) {
  if (!source.adapter()) return options.lora;
  if (options.lora) fail("the model is an adapter already; leave .lora out to train that further");
  return source.adapter()->options_for(model);
}

// Of all the weights but the adapters'.
Hash hash_of_base(nn::ModuleBase& model) {
  const std::map<std::string, Parameter*> adapters = adapter_parameters(model);
  Hasher hasher;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (adapters.contains(path)) continue;
    const StoragePtr data = detail::compute(parameter->value(), default_threads());
    hasher.add(hash_blocks({data, data->size()}));
  }
  return hasher.finish();
}

data::Chat as_record(const Chat& chat) {
  if (chat.empty()) fail("the chat has no messages");
  data::Chat record;
  for (const auto& [role, content] : chat) {
    if (role != "system" && role != "user" && role != "assistant")
      fail("a message has the role {:?}; use system, user or assistant", role);
    check_utf8(content, "a message");
    record.messages.push_back({role, content});
  }
  return record;
}

}  // namespace

struct PretrainedModel::Parts {
  explicit Parts(const ModelSource& given)
      : source(given), base_name(source.lasting_base_name()), config(source.read_config()) {}

  // Made on first use, since a model may be loaded for its weights alone.
  data::Encoder& encoder() {
    if (!encoder_) encoder_.emplace(source.for_text());
    return *encoder_;
  }

  // How the batches so far were prompted and ended.
  Prompting prompting() const { return encoder_ ? encoder_->prompting() : Prompting(); }

  Generation answer(const auto& asked, const GenerateOptions& options, PretrainedModel& whole) {
    const GenerationConfig settings = GenerationConfig(source).trained(prompting());
    const Prompter prompter(options, source.for_text(), settings, whole.tokenizer());
    const Decoding decoding = read_decoding(settings, options, encoder().eos());
    const std::int64_t seed = options.seed ? *options.seed : drawn_seed(decoding);
    // The cache goes with it, since training would make what it holds stale.
    const DecodingMode mode(*model);
    Generator generator({decoding, seed, options.device}, whole, whole.tokenizer());
    return generator.run(prompter(asked), options.on_text);
  }

  ModelSource source;
  std::string base_name;
  ModelConfig config;
  std::unique_ptr<nn::CausalLM> model;
  std::optional<nn::LoraOptions> lora;
  // If there are adapters: an adapter's folder only names its base, which must so stay as it was.
  Hash base_hash;
  bool has_random_weights = false;

 private:
  // A greedy reply leaves the generator alone.
  static std::int64_t drawn_seed(const Decoding& decoding) {
    if (decoding.sampling.temperature == 0) return 0;
    return randint(0, std::int64_t{1} << 32, {}).item<std::int64_t>();
  }

  std::optional<data::Encoder> encoder_;
};

PretrainedModel::PretrainedModel(const ModelSource& source, const PretrainedOptions& options)
    : parts_(std::make_unique<Parts>(source)) {
  parts_->model =
      parts_->config.make({.dropout = options.dropout, .scan_layers = options.scan_layers});
  nn::CausalLM& model = *parts_->model;
  if (const auto wanted = adapters_for(model, source, options))
    parts_->lora = nn::add_lora(model, *wanted);
  const bool has_frozen_base =
      parts_->lora || options.frozen || options.quantize || source.quantization();
  const auto freeze_all = [&] {
    for (Parameter* parameter : model.parameters()) parameter->freeze();
  };
  if (has_frozen_base && !parts_->lora) freeze_all();
  if (has_frozen_base) source.prepare_frozen(model, parts_->config.stored_dtype, options.quantize);

  const std::optional<Weights> weights = Weights::find(source.base());
  if (!weights && !options.allow_random_weights) {
    fail("the folder '{}' has no weights; to start from random ones, set .allow_random_weights",
         source.base().name());
  }
  parts_->has_random_weights = !weights;
  if (has_frozen_base) {
    source.load_frozen(model, weights);
  } else if (weights) {
    load_weights(model, *weights);
  }
  // Not earlier: loading tells the base's weights from the adapters by their being frozen.
  if (options.frozen) freeze_all();
  if (parts_->lora) parts_->base_hash = hash_of_base(model);
  model.eval();
}

PretrainedModel::PretrainedModel(PretrainedModel&&) noexcept = default;
PretrainedModel& PretrainedModel::operator=(PretrainedModel&&) noexcept = default;
PretrainedModel::~PretrainedModel() = default;

nn::CausalLM& PretrainedModel::model() { return *parts_->model; }
const Tokenizer& PretrainedModel::tokenizer() { return parts_->encoder().tokenizer(); }
std::int64_t PretrainedModel::max_positions() const { return parts_->config.max_positions; }
std::int64_t PretrainedModel::vocabulary_size() const { return parts_->config.vocab_size; }
bool PretrainedModel::has_random_weights() const { return parts_->has_random_weights; }

TokenBatch PretrainedModel::batch(const std::vector<Chat>& chats, std::int64_t length) {
  if (chats.empty()) fail("a batch needs at least one chat");
  if (length > max_positions())
    fail("the length is {}, but the model has only {} positions", length, max_positions());
  if (!parts_->encoder().chat_template()) {
    fail(
        "the model has no chat template; load its instruct version, or make a batch of plain text "
        "with its tokenizer");
  }
  std::vector<data::Encoder::Example> examples;
  for (const Chat& chat : chats)
    examples.push_back(parts_->encoder().encode(as_record(chat), INT64_MAX));
  std::vector<data::Sequence> sequences;
  for (auto& [sequence, has_shortened_reply, has_added_eos] : examples) {
    if (has_added_eos && !parts_->encoder().needs_added_eos())
      sequence.truncate(sequence.size() - 1);
    if (sequence.target_count() == 0)
      fail("chat {} of the batch has nothing to learn; give it a reply by the assistant",
           sequences.size());
    if (sequence.size() > length) {
      fail(
          "chat {} of the batch has {} tokens, but the length is {}; raise that, or shorten the "
          "chat",
          sequences.size(), sequence.size(), length);
    }
    sequences.push_back(std::move(sequence));
  }
  const data::Batch made =
      data::make_batch(sequences, {.sequences = std::ssize(chats), .length = length});
  return {made.tokens, made.labels};
}

Generation PretrainedModel::generate(const std::string& prompt, const GenerateOptions& options) {
  check_utf8(prompt, "the prompt");
  return parts_->answer(data::Text{prompt}, options, *this);
}

Generation PretrainedModel::reply(const Chat& chat, const GenerateOptions& options) {
  return parts_->answer(as_record(chat), options, *this);
}

void PretrainedModel::save_pretrained(const std::filesystem::path& folder) {
  refuse_to_replace(folder);
  // The model may have been given adapters, or had them merged, since it was loaded.
  const bool has_adapters = !adapter_parameters(model()).empty();
  if (has_adapters && (!parts_->lora || hash_of_base(model()) != parts_->base_hash)) {
    fail(
        "the adapters cannot be saved alone, since {}; call nn::merge_lora first, to save the "
        "whole model",
        parts_->lora ? "the other weights have changed" : "from_pretrained did not make them");
  }
  if (!has_adapters && nn::has_quantized_layers(model()))
    fail("a model in 4 bits cannot be saved whole; load it without .quantize");
  const Companions companions =
      trained_companions(parts_->source, parts_->prompting(), has_adapters);
  if (!has_adapters) return save_folder(folder, model_files(model(), companions));
  const AdapterConfig config{parts_->base_name, *parts_->lora, parts_->config.loads_with_tower};
  save_folder(folder, adapter_files(model(), config, companions));
}

PretrainedModel from_pretrained(const std::string& name, const PretrainedOptions& options) {
  return {ModelSource(name), options};
}

}  // namespace gradatim::hub
