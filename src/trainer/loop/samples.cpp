#include "trainer/loop/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "generate/decoder.h"
#include "generate/decoding_mode.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::trainer {
namespace {

constexpr std::int64_t kUsualSamples = 3;
// A shorter run with no held-out data is a trial, which answering would slow severalfold.
constexpr std::int64_t kLeastStepsForSamples = 20;
// A text has no prompt, and so its start serves as one.
constexpr std::int64_t kTextPromptTokens = 32;
constexpr std::int64_t kMostAnswerTokens = 48;
// An answer may be twice as long as the expected one, and this much more.
constexpr std::int64_t kSpareAnswerTokens = 8;
constexpr const char* kEllipsis = "…";

// Where the first reply of a sequence begins and ends.
std::pair<std::int64_t, std::int64_t> first_reply(const data::Sequence& sequence) {
  const auto& roles = sequence.roles;
  const auto is_target = [](data::Role role) { return role == data::Role::target; };
  const auto first = std::find_if(roles.begin() + 1, roles.end(), is_target);
  const std::int64_t begin = first - roles.begin();
  const std::int64_t end = std::find_if_not(first, roles.end(), is_target) - roles.begin();
  return {begin > 1 ? begin : std::min(kTextPromptTokens, end / 2), end};
}

std::int64_t bytes_of_buffers(nn::ModuleBase& model) {
  std::int64_t bytes = 0;
  for (const auto& [path, buffer] : model.named_buffers())
    bytes += buffer->value().numel() * static_cast<std::int64_t>(size_of(buffer->dtype()));
  return bytes;
}

}  // namespace

Samples::Samples(Run& run, const Job& job, const Note& tell)
    : run_(run), device_(job.own_device(run.settings.device.native)) {
  const Settings& settings = run.settings;
  if (settings.train.samples == 0) return;
  if (!run.eval_data && run.steps < kLeastStepsForSamples && !settings.train.samples) {
    note_ = fmt::format(
        "None, since the run has no held-out data and under {} steps. To get them, set "
        "train.samples.",
        kLeastStepsForSamples);
    return;
  }
  const auto leave_out = [&](std::string_view cause) {
    prompts_.clear();
    samples_.clear();
    note_ = fmt::format("None, since {}.", cause);
    tell(fmt::format("The report will have no sample answers, since {}", cause));
  };
  if (job.options().sharding == Sharding::zero3) {
    leave_out("under model.sharding=zero3 no rank holds the whole model");
    return;
  }
  tokenizer_.emplace(run.source.for_text());
  pick(run.eval_data ? *run.eval_data : run.data);
  note_ = fmt::format("Greedy answers to prompts from the {} data. After is at the last step.",
                      run.eval_data ? "held-out" : "training");
  if (!settings.device.is_xla && working_bytes() > run.step->room_beside_state())
    leave_out("the memory budget has no room to make them");
}

void Samples::pick(const data::Dataset& data) {
  const std::int64_t count =
      std::min(run_.settings.train.samples.value_or(kUsualSamples), data.sequences());
  for (std::int64_t i = 0; i < count; ++i) {
    const data::Sequence sequence = data.sequence(i * data.sequences() / count);
    const auto [begin, end] = first_reply(sequence);
    const std::int64_t limit = std::min({2 * (end - begin) + kSpareAnswerTokens, kMostAnswerTokens,
                                         run_.learner.config().max_positions - begin});
    const std::span prompt = std::span(sequence.tokens).first(begin);
    const std::span reply = std::span(sequence.tokens).subspan(begin, std::min(end - begin, limit));
    prompts_.push_back({{prompt.begin(), prompt.end()}, limit});

    Sample& sample = samples_.emplace_back(text_of(prompt, hub::SpecialTokens::include),
                                           text_of(reply, hub::SpecialTokens::omit));
    if (end - begin > limit) sample.expected += kEllipsis;
    const auto& saved = run_.state.answers_before;
    if (const auto found = saved.find(sample.prompt); found != saved.end())
      sample.before = found->second;
  }
}

// Tokens may begin or end inside a character.
std::string Samples::text_of(std::span<const hub::TokenId> tokens,
                             hub::SpecialTokens special) const {
  return hub::repaired(tokenizer_->bytes_of(tokens, special));
}

std::int64_t Samples::positions() const {
  std::int64_t most = 0;
  for (const auto& [tokens, limit] : prompts_) most = std::max(most, std::ssize(tokens) + limit);
  return most;
}

// The cache is held twice while it grows. The rest is an estimate, for the activations of a chunk
// of a prompt, a widened weight, and the libraries' workspaces.
std::int64_t Samples::working_bytes() const {
  nn::CausalLM& model = run_.learner.model();
  const generate::DecodingMode mode(model);
  const std::int64_t without_cache = bytes_of_buffers(model);
  model.resize_cache(/*batch=*/1, positions());
  return 2 * (bytes_of_buffers(model) - without_cache) + 64_MiB +
         run_.step->report().input_bytes / 16;
}

std::vector<std::string> Samples::answers() const {
  if (prompts_.empty()) return {};
  const hub::Prompting& trained = run_.data.prompting();
  std::set<hub::TokenId> end_tokens = trained.end_tokens;
  const hub::GenerationConfig config(run_.source);
  end_tokens.insert(config.end_tokens().begin(), config.end_tokens().end());

  const generate::DecodingMode mode(run_.learner.model());
  generate::Decoder decoder(run_.learner.model(), positions(), device_,
                            static_cast<int>(run_.settings.train.threads.value_or(0)));
  const auto answer = [&](const Prompt& prompt) {
    std::vector<hub::TokenId> tokens = prompt.tokens;
    std::string text;
    for (std::int64_t made = 0; made < prompt.limit; ++made) {
      std::vector<float> logits = decoder.logits_after(tokens);
      // A model's vocabulary is often padded with ids that stand for no text.
      logits.resize(std::min(std::ssize(logits), tokenizer_->vocabulary_size()));
      tokens.push_back(std::ranges::max_element(logits) - logits.begin());
      if (end_tokens.contains(tokens.back())) return text;
      text = text_of(std::span(tokens).subspan(prompt.tokens.size()), hub::SpecialTokens::omit);
      for (const std::string& end : trained.end_strings) {
        if (const std::size_t at = text.find(end); at != std::string::npos)
          return text.substr(0, at);
      }
    }
    return text + kEllipsis;
  };
  std::vector<std::string> texts;
  std::ranges::transform(prompts_, std::back_inserter(texts), answer);
  return texts;
}

void Samples::answer_before() {
  const std::vector<std::string> texts = answers();
  for (std::size_t i = 0; i < texts.size(); ++i)
    samples_[i].before = run_.state.answers_before[samples_[i].prompt] = texts[i];
}

void Samples::answer_after() {
  const std::vector<std::string> texts = answers();
  for (std::size_t i = 0; i < texts.size(); ++i) samples_[i].after = texts[i];
}

}  // namespace gradatim::trainer
