#include "trainer/checkpoint/best_model.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::trainer {

BestModel::BestModel(const RunFolder& run, std::string data_hash, bool goes_on)
    : folder_(run.best()),
      record_(run.best_record()),
      next_(folder_.string() + ".next"),
      data_hash_(std::move(data_hash)) {
  if (exists(folder_) && !exists(record_)) {
    fail("{} is in the way of the run's best model; move it away, or set train.keep_best=false",
         folder_.string());
  }
  if (exists(next_)) move_in();
  if (!goes_on || !exists(record_)) return;
  try {
    const auto record = nlohmann::json::parse(read_file(record_));
    if (record.at("data_hash") == data_hash_) kept_ = record.get<Evaluation>();
  } catch (const nlohmann::json::exception& error) {
    fail("{}: {}; move {} away", record_.string(), error.what(), folder_.string());
  }
}

std::optional<std::filesystem::path> BestModel::replace(hub::ModelFiles files,
                                                        const Evaluation& evaluation) {
  nlohmann::json record = evaluation;
  record["data_hash"] = data_hash_;
  files.companions[record_.filename()] = record.dump(2) + "\n";
  // A model that does not count has not been beaten, and its weights may be nowhere else.
  std::optional<std::filesystem::path> aside;
  if (!kept_ && exists(folder_)) {
    for (int i = 1; !aside || exists(*aside); ++i)
      aside = fmt::format("{}-earlier-{}", folder_.string(), i);
    move_to(folder_, *aside);
  }
  hub::save_folder(next_, files);
  move_in();
  kept_ = evaluation;
  return aside;
}

// No portable call swaps two folders. But the weights are one file, and the others stay the same
// but for the record. If this is cut short, the next run finishes it.
void BestModel::move_in() const {
  if (!exists(folder_)) return move_to(next_, folder_);
  for (const std::filesystem::path& file : entries_of(next_))
    move_to(file, folder_ / file.filename());
  discard_folder(next_);
}

}  // namespace gradatim::trainer
