#include "cli/generate.h"

#include <fmt/format.h>
#include <gradatim/hub.h>

#include <iostream>

#include "base/error.h"
#include "base/os.h"
#include "cli/commands.h"
#include "data/errors.h"
#include "generate/generator.h"
#include "generate/questions.h"
#include "hub/named_tokens.h"
#include "hub/text_file.h"

namespace gradatim::cli {
namespace {

using gradatim::generate::Generator;
using gradatim::generate::Prompt;
using gradatim::generate::Prompter;
using gradatim::generate::Question;

hub::GenerateOptions options_of(const trainer::Settings::Generate& keys) {
  return {.max_new_tokens = keys.tokens,
          .temperature = keys.temperature,
          .top_p = keys.top_p,
          .top_k = keys.top_k,
          .repetition_penalty = keys.repetition_penalty,
          .stop = keys.stop.items,
          .chat = keys.chat,
          .system = keys.system};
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
    const hub::Generation reply =
        generator_.run(is_chat ? fitting_chat() : prompter_(data::Text{text}), print_now);
    print_now("\n");
    if (is_chat) messages_.push_back({"assistant", reply.text});

    if (reply.end == hub::Generation::End::token_limit) {
      std::cerr << fmt::format("Stopped at tokens={}\n", reply.tokens);
    } else if (reply.end == hub::Generation::End::out_of_positions) {
      std::cerr << fmt::format("Stopped at the last of the model's {} positions\n",
                               generator_.max_positions());
    }
  }

 private:
  Prompt fitting_chat() {
    while (true) {
      Prompt prompt = prompter_(data::Chat{messages_});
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

hub::OrderedJson as_json(const Question::Asked& asked) {
  if (const auto* text = std::get_if<data::Text>(&asked)) return text->text;
  if (const auto* task = std::get_if<data::Instruction>(&asked))
    return data::as_chat(*task).messages.front().content;
  hub::OrderedJson messages;
  for (const auto& [role, content, fields] : std::get<data::Chat>(asked).messages) {
    messages.push_back({{"role", role}, {"content", content}});
    if (!fields.is_null()) messages.back().update(fields);
  }
  return messages;
}

// A bad prompt is found before any time goes into the others.
void answer_each(const std::vector<Question>& questions, const std::string& file,
                 const Prompter& prompter, Generator& generator) {
  std::vector<Prompt> prompts;
  for (const Question& question : questions) {
    data::at_place(file, question.line, [&] {
      generator.check_prompt(prompts.emplace_back(std::visit(prompter, question.asked)).tokens);
    });
  }
  for (std::size_t i = 0; i < questions.size(); ++i) {
    const auto& [asked, expected, line] = questions[i];
    const hub::Generation reply = generator.run_alone(prompts[i]);
    hub::OrderedJson answer = {
        {"line", line}, {"prompt", as_json(asked)}, {"completion", reply.text}};
    if (expected) answer["expected"] = *expected;
    answer["tokens"] = reply.tokens;
    answer["finish_reason"] = reply.end == hub::Generation::End::end_marker ? "stop" : "length";
    print_now(answer.dump() + "\n");
  }
}

// None if the prompts come from elsewhere.
std::vector<Question> questions_of(const trainer::Settings& settings) {
  if (settings.generate.prompts.empty()) return {};
  if (settings.generate.prompt) fail("prompt and prompts are both given; leave one out");
  return gradatim::generate::read_questions(
      settings.generate.prompts,
      {settings.data.prompt, settings.data.completion, settings.data.text, settings.data.messages});
}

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
  const std::vector<Question> questions = questions_of(settings);
  hint_at_unused_gpu(settings);
  // An unusable GPU is reported before any weights are downloaded.
  if (settings.device.is_gpu()) device_info(settings.device.native);
  const hub::ModelSource source(settings.model.name.string());
  const hub::GenerationConfig config(source);
  const hub::Tokenizer tokenizer(source.for_text());
  const hub::GenerateOptions options = options_of(settings.generate);
  const Prompter prompter(options, source.for_text(), config, tokenizer);
  const auto eos = hub::find_named_token("eos_token", source.for_text(), tokenizer);
  const auto decoding = gradatim::generate::read_decoding(config, options, eos);
  // Random weights then equal those that training with this seed starts from.
  manual_seed(settings.train.seed);
  hub::PretrainedModel pretrained(
      source, {.frozen = true,
               .quantize = settings.model.quantize == trainer::Quantization::nf4,
               .allow_random_weights = true});
  Generator generator({decoding, settings.train.seed, settings.device.native}, pretrained,
                      tokenizer);
  if (pretrained.has_random_weights())
    std::cerr << "Using random weights, since the folder has none\n";

  if (!questions.empty())
    return answer_each(questions, settings.generate.prompts.string(), prompter, generator);
  Conversation conversation(prompter, generator);
  if (prompt) return conversation.answer(*prompt);

  std::cerr << (prompter.is_chat() ? "Each line is a message to the model"
                                   : "With no chat template, each line is continued on its own")
            << "; Ctrl-D ends\n";
  while (const std::optional<std::string> line = read_prompt()) conversation.answer(*line);
}

}  // namespace gradatim::cli
