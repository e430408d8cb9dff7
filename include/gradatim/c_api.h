/* Step files from C, and from any language that can call it.
 *
 *   gradatim_step* step;
 *   if (gradatim_load("model.gstep", &step) != GRADATIM_OK) puts(gradatim_last_error());
 *
 * No exception leaves these functions. A handle is for one thread at a time, and separate handles
 * share nothing. */
#ifndef GRADATIM_C_API_H
#define GRADATIM_C_API_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A call that fails changes no state and no file. Later versions may add codes. */
typedef int32_t gradatim_status;
enum {
  GRADATIM_OK = 0,
  /* A null pointer, an unknown name, or a tensor that does not fit. */
  GRADATIM_BAD_ARGUMENT = 1,
  /* The file is missing, damaged, too new or past a limit. */
  GRADATIM_CANNOT_LOAD = 2,
  GRADATIM_CANNOT_SAVE = 3,
  /* No plan fits the memory budget. */
  GRADATIM_OVER_BUDGET = 4,
  /* A check in the step failed, or an index was out of range. */
  GRADATIM_STEP_FAILED = 5,
  GRADATIM_OUT_OF_MEMORY = 6,
  GRADATIM_INTERNAL_ERROR = 7,
  /* The GPU, its driver or a library for it is missing, too old or broken. */
  GRADATIM_DEVICE_UNAVAILABLE = 8
};

/* A bool is one byte, 0 or 1. */
typedef int32_t gradatim_dtype;
enum {
  GRADATIM_BOOL = 0,
  GRADATIM_U8 = 1,
  GRADATIM_I32 = 2,
  GRADATIM_I64 = 3,
  GRADATIM_F16 = 4,
  GRADATIM_BF16 = 5,
  GRADATIM_F32 = 6,
  GRADATIM_F64 = 7
};

typedef int32_t gradatim_tensor_kind;
enum {
  GRADATIM_PARAMETER = 0,
  GRADATIM_BUFFER = 1,
  GRADATIM_CONSTANT = 2,
  GRADATIM_USER_INPUT = 3,
  GRADATIM_RESULT = 4
};

/* The caller's memory: dense, row-major, and aligned for one element. No call keeps it.
 * `data` points into the host's memory, or into that of the step's GPU. */
typedef struct gradatim_tensor {
  void* data;
  gradatim_dtype dtype;
  int32_t rank;
  const int64_t* shape;
} gradatim_tensor;

typedef struct gradatim_spec {
  const char* name;
  gradatim_tensor_kind kind;
  gradatim_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  int64_t bytes;
} gradatim_spec;

/* One graph of an entry point, which has one for each set of argument shapes. */
typedef struct gradatim_signature {
  const char* entry;
  /* What a caller passes and gets back. */
  const gradatim_spec* arguments;
  size_t argument_count;
  const gradatim_spec* results;
  size_t result_count;
  /* All that the graph uses, and the state among that which it assigns to. */
  const gradatim_spec* inputs;
  size_t input_count;
  const gradatim_spec* writes;
  size_t write_count;
} gradatim_signature;

typedef struct gradatim_step gradatim_step;

/* "major.minor.patch". */
const char* gradatim_version(void);
/* Why this thread's latest failed call failed. It lasts until the next one that fails. */
const char* gradatim_last_error(void);

/* On failure *step is null. */
gradatim_status gradatim_load(const char* path, gradatim_step** step);
/* With the state, the precision and the memory budget as they are now. */
gradatim_status gradatim_save(const gradatim_step* step, const char* path);
/* The step may be null. */
void gradatim_free(gradatim_step* step);

/* 0, the default, means as many as OpenMP, the affinity mask and the cgroup quota allow. */
gradatim_status gradatim_set_threads(gradatim_step* step, int32_t threads);
/* Bounds the state, the arguments, the results and the working memory. 0 means no bound. The
 * default is the file's. */
gradatim_status gradatim_set_memory_budget(gradatim_step* step, int64_t bytes);
/* GRADATIM_F32, or GRADATIM_BF16 for products and saved activations in bf16. The default is the
 * file's. */
gradatim_status gradatim_set_precision(gradatim_step* step, gradatim_dtype precision);
/* "cpu", the default, "cuda" or "cuda:N". The state moves there as runs use it. */
gradatim_status gradatim_set_device(gradatim_step* step, const char* device);
/* The CUstream or cudaStream_t on which the caller uses the GPU tensors that it passes. A call
 * reads and writes them after the work that is on the stream, and before what is put there later.
 * It may return before the GPU has done so. Null, the default, is the legacy default stream. */
gradatim_status gradatim_set_stream(gradatim_step* step, void* stream);

/* Both lists last as long as the step. */
gradatim_status gradatim_list_signatures(const gradatim_step* step, const gradatim_signature** list,
                                         size_t* count);
gradatim_status gradatim_list_state(const gradatim_step* step, const gradatim_spec** list,
                                    size_t* count);

/* Compiles the graph at that position among the signatures, as its first run otherwise would.
 * `peak_bytes` may be null. */
gradatim_status gradatim_prepare(gradatim_step* step, size_t graph, int64_t* peak_bytes);

/* Reads the arguments and computes the results where they lie, so a result may overlap no argument
 * and no other result. A null `entry` stands for the only one. After a failure the results hold
 * nothing of use. */
gradatim_status gradatim_run(gradatim_step* step, const char* entry,
                             const gradatim_tensor* arguments, size_t argument_count,
                             const gradatim_tensor* results, size_t result_count);

/* These copy. The tensor has the state's dtype and shape. */
gradatim_status gradatim_read_state(const gradatim_step* step, const char* name,
                                    const gradatim_tensor* to);
gradatim_status gradatim_write_state(gradatim_step* step, const char* name,
                                     const gradatim_tensor* from);

/* Describes the memory of a DLPack `DLTensor`, which must be dense and on the host or a CUDA
 * device. Nothing is copied, so the description lasts as long as the DLTensor does. */
gradatim_status gradatim_from_dlpack(const void* dl_tensor, gradatim_tensor* tensor);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
