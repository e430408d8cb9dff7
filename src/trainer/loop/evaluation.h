// Measuring a model on data, in a run or by itself.
#pragma once

#include "trainer/loop/run.h"

namespace gradatim::trainer {

// One pass over the data, with dropout off. The result's step is 0.
Evaluation evaluate(TrainingStep& step, data::Dataset& data);

struct ModelEvaluation {
  Evaluation figures;
  data::DataSummary data;
};

// Of model.name, on the data that a run with these settings would hold out, or else on data.train.
// The weights keep the type that they are stored in, and there is no optimizer.
ModelEvaluation evaluate_model(const Settings& given, const Note& note);

}  // namespace gradatim::trainer
