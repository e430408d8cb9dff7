#include "cli/generate.h"

#include <fmt/format.h>

#include <iostream>

#include "base/error.h"
#include "base/os.h"
#include "cli/commands.h"
#include "generate/generator.h"
#include "hub/chat_template.h"
#include "hub/named_tokens.h"
#include "hub/text_file.h"

namespace gradatim::cli {
namespace {

using gradatim::generate::Generator;

Generator::Options generator_options(const trainer::Settings& settings,
                                     const hub::GenerationConfig& config,
                                     std::optional<hub::TokenId> eos) {
  const trainer::Settings::Generate& keys = settings.generate;
  Generator::Options options{.decoding = gradatim::generate::read_decoding(
                                 config, {keys.tokens, keys.temperature, keys.top_p}),
                             .seed = settings.train.seed,
                             .device = settings.device.native};
  // Training ends a text with this, whatever the file says.
  if (eos) options.decoding.end_tokens.push_back(*eos);
  return options;
}

// As the model was trained, unless the `chat` key says otherwise.
hub::PromptFormat prompt_format(std::optional<bool> chat, const hub::GenerationConfig& config) {
  if (chat) return *chat ? hub::PromptFormat::chat : hub::PromptFormat::plain;
  return config.prompt_format().value_or(hub::PromptFormat::chat);
}

// With a chat template, each prompt is the user's next message. Without, each is a text of its own.
class Conversation {
 public:
  Conversation(const trainer::Settings& settings, const hub::ModelSource& source,
               const hub::GenerationConfig& config)
      : tokenizer_(source.for_text()),
        bos_(hub::find_named_token("bos_token", source.for_text(), tokenizer_)),
        format_(prompt_format(settings.generate.chat, config)),
        template_(format_ == hub::PromptFormat::chat ? hub::ChatTemplate::find(source.for_text())
                                                     : std::nullopt),
        generator_(
            generator_options(settings, config,
                              hub::find_named_token("eos_token", source.for_text(), tokenizer_)),
            source, tokenizer_) {
    if (template_) template_ = template_->with(config.template_variables());
    if (generator_.has_random_weights())
      std::cerr << "Using random weights, since the folder has none\n";
  }

  bool is_chat() const { return template_.has_value(); }

  void answer(const std::string& prompt) {
    if (template_) messages_.push_back({"user", prompt});
    const Generator::Continuation reply =
        generator_.run(template_ ? chat_tokens(*template_) : text_tokens(prompt), print);
    print("\n");
    if (template_) messages_.push_back({"assistant", reply.text});

    if (reply.end == Generator::End::token_limit) {
      std::cerr << fmt::format("Stopped at tokens={}\n", reply.tokens);
    } else if (reply.end == Generator::End::out_of_positions) {
      std::cerr << fmt::format("Stopped at the last of the model's {} positions\n",
                               generator_.max_positions());
    }
  }

 private:
  static void print(std::string_view text) {
    if (!(std::cout << text << std::flush))
      throw std::runtime_error("cannot write to standard output");
  }

  std::vector<hub::TokenId> text_tokens(const std::string& prompt) const {
    return hub::encode_with_one_bos(
        format_ == hub::PromptFormat::alpaca ? hub::alpaca_prompt(prompt, "") : prompt, tokenizer_,
        bos_);
  }

  std::vector<hub::TokenId> chat_tokens(const hub::ChatTemplate& chat) {
    while (true) {
      std::vector<hub::TokenId> tokens = tokenizer_.encode(
          chat.render(messages_, /*add_generation_prompt=*/true), hub::SpecialTokens::omit);
      if (std::ssize(tokens) <= generator_.max_positions() || messages_.size() == 1) return tokens;
      std::cerr << "Forgetting the oldest exchange, since the model has no positions left\n";
      messages_.erase(messages_.begin(), messages_.begin() + 2);
    }
  }

  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_;
  hub::PromptFormat format_;
  std::optional<hub::ChatTemplate> template_;
  Generator generator_;
  std::vector<hub::Message> messages_;
};

// The next line of standard input that is not empty.
std::optional<std::string> read_prompt() {
  for (std::string line;;) {
    if (os::stderr_is_terminal()) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    line = hub::Converter("standard input").convert(line, /*is_last=*/true);
    if (!line.empty()) return line;
  }
}

}  // namespace

void generate(const trainer::Settings& settings) {
  require_model(settings);
  const std::optional<std::string>& prompt = settings.generate.prompt;
  if (prompt) hub::check_utf8(*prompt, "the prompt");
  if (settings.device.is_xla) fail("generate does not run on XLA; set device to cpu or cuda");
  hint_at_unused_gpu(settings);
  // An unusable GPU is reported before any weights are downloaded.
  if (settings.device.is_gpu()) device_info(settings.device.native);
  const hub::ModelSource source(settings.model.name.string());
  Conversation conversation(settings, source, hub::GenerationConfig(source));
  if (prompt) return conversation.answer(*prompt);

  std::cerr << (conversation.is_chat() ? "Each line is a message to the model"
                                       : "With no chat template, each line is continued on its own")
            << "; Ctrl-D ends\n";
  while (const std::optional<std::string> line = read_prompt()) conversation.answer(*line);
}

}  // namespace gradatim::cli
