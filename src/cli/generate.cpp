#include "cli/generate.h"

#include <fmt/format.h>

#include <iostream>

#include "base/error.h"
#include "base/os.h"
#include "cli/commands.h"
#include "generate/generator.h"
#include "hub/named_tokens.h"
#include "hub/text_file.h"

namespace gradatim::cli {
namespace {

using gradatim::generate::Generator;
using gradatim::generate::Prompt;
using gradatim::generate::Prompter;

Generator::Options generator_options(const trainer::Settings& settings,
                                     const hub::GenerationConfig& config,
                                     std::optional<hub::TokenId> eos) {
  const trainer::Settings::Generate& keys = settings.generate;
  const gradatim::generate::Overrides overrides{.tokens = keys.tokens,
                                                .temperature = keys.temperature,
                                                .top_p = keys.top_p,
                                                .top_k = keys.top_k,
                                                .repetition_penalty = keys.repetition_penalty,
                                                .end_strings = keys.stop.items};
  Generator::Options options{.decoding = gradatim::generate::read_decoding(config, overrides),
                             .seed = settings.train.seed,
                             .device = settings.device.native};
  // Training ends a text with this, whatever the file says.
  if (eos) options.decoding.end_tokens.push_back(*eos);
  return options;
}

void print_now(std::string_view text) {
  if (!(std::cout << text << std::flush))
    throw std::runtime_error("cannot write to standard output");
}

// With a chat template, each prompt is the user's next message. Without, each is a text of its own.
class Conversation {
 public:
  Conversation(const Prompter& prompter, Generator& generator)
      : prompter_(prompter), generator_(generator) {}

  void answer(const std::string& text) {
    const bool is_chat = prompter_.is_chat();
    if (is_chat) messages_.push_back({"user", text});
    const Generator::Continuation reply =
        generator_.run(is_chat ? fitting_chat() : prompter_.for_text(text), print_now);
    print_now("\n");
    if (is_chat) messages_.push_back({"assistant", reply.text});

    if (reply.end == Generator::End::token_limit) {
      std::cerr << fmt::format("Stopped at tokens={}\n", reply.tokens);
    } else if (reply.end == Generator::End::out_of_positions) {
      std::cerr << fmt::format("Stopped at the last of the model's {} positions\n",
                               generator_.max_positions());
    }
  }

 private:
  Prompt fitting_chat() {
    while (true) {
      Prompt prompt = prompter_.for_chat(messages_);
      if (std::ssize(prompt.tokens) <= generator_.max_positions() || messages_.size() == 1)
        return prompt;
      std::cerr << "Forgetting the oldest exchange, since the model has no positions left\n";
      messages_.erase(messages_.begin(), messages_.begin() + 2);
    }
  }

  const Prompter& prompter_;
  Generator& generator_;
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
  if (settings.generate.system) hub::check_utf8(*settings.generate.system, "system");
  for (const std::string& stop : settings.generate.stop.items) hub::check_utf8(stop, "stop");
  if (settings.device.is_xla) fail("generate does not run on XLA; set device to cpu or cuda");
  hint_at_unused_gpu(settings);
  // An unusable GPU is reported before any weights are downloaded.
  if (settings.device.is_gpu()) device_info(settings.device.native);
  const hub::ModelSource source(settings.model.name.string());
  const hub::GenerationConfig config(source);
  const hub::Tokenizer tokenizer(source.for_text());
  const Prompter prompter({settings.generate.chat, settings.generate.system}, source.for_text(),
                          config, tokenizer);
  const auto eos = hub::find_named_token("eos_token", source.for_text(), tokenizer);
  Generator generator(generator_options(settings, config, eos), source, tokenizer);
  if (generator.has_random_weights())
    std::cerr << "Using random weights, since the folder has none\n";

  Conversation conversation(prompter, generator);
  if (prompt) return conversation.answer(*prompt);

  std::cerr << (prompter.is_chat() ? "Each line is a message to the model"
                                   : "With no chat template, each line is continued on its own")
            << "; Ctrl-D ends\n";
  while (const std::optional<std::string> line = read_prompt()) conversation.answer(*line);
}

}  // namespace gradatim::cli
