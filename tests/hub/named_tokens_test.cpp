// Their spellings are compared with transformers' in tests/python/test_auto_tokenizer.py.
#include "hub/named_tokens.h"

#include "support/scratch.h"

namespace gradatim::hub {
namespace {

using NamedToken = ScratchTest;

TEST_F(NamedToken, IsTheClassDefaultOnlyIfTheModelHasAnEmbeddingForIt) {
  put("tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1}, "merges": []}})");
  const auto eos_with = [&](const std::string& entries) {
    put("config.json", R"({"model_type": "gpt2", )" + entries + "}");
    const Repository repository(folder.string());
    return find_named_token("eos_token", repository, Tokenizer(repository));
  };
  EXPECT_EQ(eos_with(R"("vocab_size": 3, "eos_token_id": 1)"), 2);
  EXPECT_EQ(eos_with(R"("vocab_size": 2, "eos_token_id": 1)"), 1);
  EXPECT_EQ(eos_with(R"("vocab_size": 2)"), std::nullopt);
  // A stated one is never replaced, so the data's check against the vocabulary reports it.
  put("tokenizer_config.json", R"({"eos_token": "<end>"})");
  EXPECT_EQ(eos_with(R"("vocab_size": 2, "eos_token_id": 1)"), 3);
}

}  // namespace
}  // namespace gradatim::hub
