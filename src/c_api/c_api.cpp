#include <gradatim/c_api.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/threads.h"
#include "c_api/c_tensors.h"
#include "compile/exported/bundle.h"
#include "compile/run/compute.h"

using namespace gradatim;
using namespace gradatim::detail;

static_assert(static_cast<int>(DType::f64) == GRADATIM_F64 &&
              static_cast<int>(TensorKind::result) == GRADATIM_RESULT);

// NOLINTNEXTLINE(readability-identifier-naming)
struct gradatim_step {
  explicit gradatim_step(const char* path) {
    options = bundle.load(path, options);
    for (const Signature& signature : bundle.signatures()) {
      const auto& arguments = list_of(signature.arguments);
      const auto& results = list_of(signature.results);
      const auto& inputs = list_of(signature.inputs);
      std::vector<gradatim_spec>& writes = lists.emplace_back();
      for (const std::string& name : signature.writes)
        writes.push_back(to_c(bundle.state().spec(bundle.state().find(name))));
      signatures.push_back({signature.entry.c_str(), arguments.data(), arguments.size(),
                            results.data(), results.size(), inputs.data(), inputs.size(),
                            writes.data(), writes.size()});
    }
    for (std::size_t i = 0; i < bundle.state().size(); ++i)
      state.push_back(to_c(bundle.state().spec(i)));
  }

  static gradatim_spec to_c(const TensorSpec& spec) {
    return {spec.name.c_str(),
            static_cast<gradatim_tensor_kind>(spec.kind),
            static_cast<gradatim_dtype>(spec.dtype),
            static_cast<std::int32_t>(spec.shape.size()),
            spec.shape.data(),
            gstep::type_of(spec).bytes()};
  }

  const std::vector<gradatim_spec>& list_of(const std::vector<TensorSpec>& specs) {
    std::vector<gradatim_spec>& list = lists.emplace_back();
    for (const TensorSpec& spec : specs) list.push_back(to_c(spec));
    return list;
  }

  void set_options(const CompileOptions& given) {
    bundle.set_options(resolve(given));
    options = given;
  }

  CompileOptions options;
  void* stream = nullptr;
  Bundle bundle{resolve(options)};
  // These point into the bundle, to which nothing is added.
  std::deque<std::vector<gradatim_spec>> lists;
  std::vector<gradatim_signature> signatures;
  std::vector<gradatim_spec> state;
};

namespace {

thread_local std::string last_message;
thread_local const char* last_error = "";

gradatim_status failed(gradatim_status status, const char* message) noexcept {
  try {
    last_error = (last_message = message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

gradatim_status status_for(Error::Code code, gradatim_status if_invalid) {
  switch (code) {
    case Error::Code::invalid: break;
    case Error::Code::check_failed:
    case Error::Code::nan_found:
    case Error::Code::index_out_of_range: return GRADATIM_STEP_FAILED;
    case Error::Code::over_budget: return GRADATIM_OVER_BUDGET;
    case Error::Code::out_of_memory: return GRADATIM_OUT_OF_MEMORY;
    case Error::Code::device_unavailable: return GRADATIM_DEVICE_UNAVAILABLE;
  }
  return if_invalid;
}

// Runs `call`, which may set its argument to the status of an Error with no code of its own.
gradatim_status guarded(auto call) noexcept {
  gradatim_status on_error = GRADATIM_BAD_ARGUMENT;
  try {
    if (Trace::current() != nullptr)
      fail("the C API cannot be called while a step is being recorded; use ExportedStep");
    call(on_error);
    return GRADATIM_OK;
  } catch (const Error& error) {
    return failed(status_for(error.code(), on_error), error.what());
  } catch (const std::bad_alloc&) {
    return failed(GRADATIM_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(GRADATIM_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(GRADATIM_INTERNAL_ERROR, "an unknown error");
  }
}

template <class T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("`{}` is null", name);
  return pointer;
}

std::vector<CallersTensor> tensors_in(const gradatim_tensor* list, std::size_t count,
                                      std::string_view role) {
  if (list == nullptr && count > 0) fail("the list of {}s is null", role);
  std::vector<CallersTensor> tensors;
  for (std::size_t i = 0; i < count; ++i) tensors.emplace_back(list[i], role, i);
  return tensors;
}

std::vector<ir::Type> types_of(const std::vector<CallersTensor>& tensors) {
  std::vector<ir::Type> types;
  for (const CallersTensor& tensor : tensors) types.push_back(tensor.type);
  return types;
}

// Orders the GPU's work during one call with the caller's stream, if any tensor is on the GPU.
class StreamOrder {
 public:
  explicit StreamOrder(const gradatim_step& step) : step_(step) {}

  // Before anything reads or writes it.
  void acquire(const CallersTensor& tensor) {
    if (tensor.memory == nullptr || tensor.memory == memory_) return;
    if (tensor.memory->device() != step_.options.device) {
      fail("{} is on {}, but the step runs on {}; copy it, or call gradatim_set_device",
           tensor.name(), to_string(tensor.memory->device()), to_string(step_.options.device));
    }
    memory_ = tensor.memory;
    memory_->wait_for_stream(step_.stream);
  }

  void release() const {
    if (memory_ != nullptr) memory_->make_stream_wait(step_.stream);
  }

 private:
  const gradatim_step& step_;
  DeviceMemory* memory_ = nullptr;
};

void check_results(const Signature& signature, const std::vector<CallersTensor>& results,
                   const std::vector<CallersTensor>& arguments) {
  const std::vector<ir::Type> expected = gstep::types_of(signature.results);
  if (types_of(results) != expected) {
    fail("{:?} returns {}, but was given room for {}", signature.entry, gstep::to_string(expected),
         gstep::to_string(types_of(results)));
  }
  for (const CallersTensor& result : results) {
    for (const auto* others : {&arguments, &results}) {
      for (const CallersTensor& other : *others) {
        if (&other == &result || !result.overlaps(other)) continue;
        fail("{} overlaps {}; give each result memory of its own", result.name(), other.name());
      }
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a literal.
const char* gradatim_version() { return version().data(); }

const char* gradatim_last_error() { return last_error; }

gradatim_status gradatim_load(const char* path, gradatim_step** step) {
  if (step != nullptr) *step = nullptr;
  return guarded([&](gradatim_status& on_error) {
    given(path, "path");
    given(step, "step");
    on_error = GRADATIM_CANNOT_LOAD;
    *step = new gradatim_step(path);
  });
}

gradatim_status gradatim_save(const gradatim_step* step, const char* path) {
  return guarded([&](gradatim_status& on_error) {
    given(step, "step");
    given(path, "path");
    on_error = GRADATIM_CANNOT_SAVE;
    step->bundle.save(path);
  });
}

void gradatim_free(gradatim_step* step) { delete step; }

gradatim_status gradatim_set_threads(gradatim_step* step, int32_t threads) {
  return guarded([&](auto&) {
    CompileOptions options = given(step, "step")->options;
    options.threads = threads;
    step->set_options(options);
  });
}

gradatim_status gradatim_set_memory_budget(gradatim_step* step, int64_t bytes) {
  return guarded([&](auto&) {
    CompileOptions options = given(step, "step")->options;
    options.memory_budget = bytes;
    step->set_options(options);
  });
}

gradatim_status gradatim_set_precision(gradatim_step* step, gradatim_dtype precision) {
  return guarded([&](auto&) {
    CompileOptions options = given(step, "step")->options;
    if (precision != GRADATIM_F32 && precision != GRADATIM_BF16)
      fail("the precision is {}, but must be GRADATIM_F32 or GRADATIM_BF16", precision);
    options.precision = static_cast<DType>(precision);
    step->set_options(options);
  });
}

gradatim_status gradatim_set_device(gradatim_step* step, const char* device) {
  return guarded([&](auto&) {
    CompileOptions options = given(step, "step")->options;
    options.device = Device::parse(given(device, "device"));
    if (options.device != Device::cpu()) recognize_addresses_on(options.device);
    step->set_options(options);
  });
}

gradatim_status gradatim_set_stream(gradatim_step* step, void* stream) {
  return guarded([&](auto&) { given(step, "step")->stream = stream; });
}

gradatim_status gradatim_list_signatures(const gradatim_step* step, const gradatim_signature** list,
                                         size_t* count) {
  return guarded([&](auto&) {
    *given(list, "list") = given(step, "step")->signatures.data();
    *given(count, "count") = step->signatures.size();
  });
}

gradatim_status gradatim_list_state(const gradatim_step* step, const gradatim_spec** list,
                                    size_t* count) {
  return guarded([&](auto&) {
    *given(list, "list") = given(step, "step")->state.data();
    *given(count, "count") = step->state.size();
  });
}

gradatim_status gradatim_prepare(gradatim_step* step, size_t graph, int64_t* peak_bytes) {
  return guarded([&](auto&) {
    const Report report = given(step, "step")->bundle.prepare(graph);
    if (peak_bytes != nullptr) *peak_bytes = report.peak_bytes();
  });
}

gradatim_status gradatim_run(gradatim_step* step, const char* entry,
                             const gradatim_tensor* arguments, size_t argument_count,
                             const gradatim_tensor* results, size_t result_count) {
  return guarded([&](gradatim_status& on_error) {
    Bundle& bundle = given(step, "step")->bundle;
    const std::vector<CallersTensor> from = tensors_in(arguments, argument_count, "argument");
    const std::vector<CallersTensor> to = tensors_in(results, result_count, "result");
    const std::size_t graph = bundle.find(entry != nullptr ? entry : "", types_of(from));
    check_results(bundle.signatures()[graph], to, from);

    StreamOrder order(*step);
    std::vector<Tensor> inputs;
    for (const CallersTensor& argument : from) {
      order.acquire(argument);
      argument.check_elements();
      inputs.push_back(make_leaf(argument.type, argument.borrowed()));
    }
    std::vector<StoragePtr> destinations;
    for (const CallersTensor& result : to) {
      order.acquire(result);
      destinations.push_back(result.borrowed());
    }
    on_error = GRADATIM_STEP_FAILED;
    bundle.run(graph, std::move(inputs), std::move(destinations));
    order.release();
  });
}

gradatim_status gradatim_read_state(const gradatim_step* step, const char* name,
                                    const gradatim_tensor* to) {
  return guarded([&](auto&) {
    const SharedState& state = given(step, "step")->bundle.state();
    const Tensor value = state.slot(state.find(given(name, "name")))->current;
    const CallersTensor room(*given(to, "to"), "tensor");
    if (room.type != type_of(value)) {
      fail("{:?} is {}, but was given room for {}", name, ir::to_string(type_of(value)),
           ir::to_string(room.type));
    }
    StreamOrder order(*step);
    order.acquire(room);
    room.borrowed()->copy_from(*compute(value, default_threads()));
    order.release();
  });
}

gradatim_status gradatim_write_state(gradatim_step* step, const char* name,
                                     const gradatim_tensor* from) {
  return guarded([&](auto&) {
    const CallersTensor value(*given(from, "from"), "tensor");
    StreamOrder order(*given(step, "step"));
    order.acquire(value);
    value.check_elements();
    const Tensor copy = make_leaf(value.type, copy_of(*value.borrowed(), value.memory));
    order.release();
    step->bundle.write_state(given(name, "name"), copy);
  });
}

gradatim_status gradatim_from_dlpack(const void* dl_tensor, gradatim_tensor* tensor) {
  return guarded(
      [&](auto&) { *given(tensor, "tensor") = from_dlpack(given(dl_tensor, "dl_tensor")); });
}
