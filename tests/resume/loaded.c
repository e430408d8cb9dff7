/* resume_loaded FROM TO: takes the steps from the sixth to the tenth. */
#include <gradatim/c_api.h>
#include <stdio.h>

#include "batch.h"

int main(int argc, char** argv) {
  float pictures[PIXELS];
  int64_t labels[ROWS];
  float loss = 0;
  const int64_t shape[] = {ROWS, 1, SIDE, SIDE};
  const gradatim_tensor batch[] = {{pictures, GRADATIM_F32, 4, shape},
                                   {labels, GRADATIM_I64, 1, shape}};
  const gradatim_tensor result = {&loss, GRADATIM_F32, 0, NULL};

  gradatim_step* step = NULL;
  gradatim_status status = gradatim_load(argv[1], &step);
  for (int done = 5; done < 10 && status == GRADATIM_OK; ++done) {
    for (int i = 0; i < PIXELS; ++i) pictures[i] = pixel(done, i);
    for (int row = 0; row < ROWS; ++row) labels[row] = label(done, row);
    status = gradatim_run(step, NULL, batch, 2, &result, 1);
    printf("%a\n", loss);
  }
  if (status == GRADATIM_OK) status = gradatim_save(step, argv[argc - 1]);
  gradatim_free(step);
  fputs(gradatim_last_error(), stderr);
  return status;
}
