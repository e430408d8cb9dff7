/* Swings some damped pendulums, and trains a network on their motion as they go.
 *
 *   cc simulation.c $(pkg-config --cflags --libs gradatim) -lm -o simulation
 *   ./simulation pendulum.gstep trained.gstep */
#include <gradatim/c_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PENDULUMS = 32, TICKS = 2000 };

static void require(gradatim_status status) {
  if (status == GRADATIM_OK) return;
  fprintf(stderr, "%s\n", gradatim_last_error());
  exit(1);
}

static float true_acceleration(float angle, float speed) { return -sinf(angle) - 0.02F * speed; }

static void predict(gradatim_step* step, const char* entry) {
  float probe[] = {0.5F, 0};
  float predicted = 0;
  const int64_t one_row[] = {1, 2};
  const gradatim_tensor question = {probe, GRADATIM_F32, 2, one_row};
  const gradatim_tensor answer = {&predicted, GRADATIM_F32, 1, one_row};
  require(gradatim_run(step, entry, &question, 1, &answer, 1));
  printf("predicted %.3f  true %.3f\n", predicted, true_acceleration(probe[0], probe[1]));
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s STEP_FILE NEW_STEP_FILE\n", argv[0]);
    return 2;
  }
  gradatim_step* step = NULL;
  require(gradatim_load(argv[1], &step));
  /* The first entry point trains. A second, if there is one, predicts. */
  const gradatim_signature* graphs = NULL;
  size_t graph_count = 0;
  require(gradatim_list_signatures(step, &graphs, &graph_count));

  /* An angle and a speed for each. The step reads these arrays where they lie. */
  float motion[PENDULUMS][2] = {{0}};
  float acceleration[PENDULUMS];
  float loss = 0;
  const int64_t shape[] = {PENDULUMS, 2};
  const gradatim_tensor batch[] = {{motion, GRADATIM_F32, 2, shape},
                                   {acceleration, GRADATIM_F32, 1, shape}};
  const gradatim_tensor result = {&loss, GRADATIM_F32, 0, NULL};
  for (int i = 0; i < PENDULUMS; ++i) motion[i][0] = 2.5F * (float)(i + 1) / PENDULUMS;

  const float dt = 0.02F;
  for (int tick = 0; tick <= TICKS; ++tick) {
    for (int i = 0; i < PENDULUMS; ++i)
      acceleration[i] = true_acceleration(motion[i][0], motion[i][1]);
    require(gradatim_run(step, graphs[0].entry, batch, 2, &result, 1));
    if (tick % 500 == 0) printf("tick %4d  loss %.6f\n", tick, loss);
    for (int i = 0; i < PENDULUMS; ++i) {
      motion[i][1] += dt * acceleration[i];
      motion[i][0] += dt * motion[i][1];
    }
  }

  if (graph_count > 1) predict(step, graphs[1].entry);
  require(gradatim_save(step, argv[2]));
  gradatim_free(step);
  return 0;
}
