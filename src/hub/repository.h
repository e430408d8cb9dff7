#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace gradatim::hub {

class RemoteRepository;

// A model's files: a local folder, or a repository on the Hugging Face Hub. Files from the Hub are
// downloaded when first asked for, into the cache that huggingface_hub uses.
class Repository {
 public:
  // A folder if one has this name, and otherwise a hub name such as "distilbert/distilgpt2".
  explicit Repository(std::string name);

  const std::string& name() const { return name_; }
  bool is_folder() const { return remote_ == nullptr; }
  // Whether only cached files can be found, by choice or because the Hub does not answer.
  bool is_offline() const;

  // Where the file lies on this machine, or nothing if the model has no such file.
  std::optional<std::filesystem::path> find(const std::string& file) const;
  // Like find, for a file that must be there.
  std::filesystem::path get(const std::string& file) const;

 private:
  std::string name_;
  std::shared_ptr<const RemoteRepository> remote_;  // Null for a folder.
};

}  // namespace gradatim::hub
