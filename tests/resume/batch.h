/* The batches that both sides train on. They are exact in any arithmetic. */
#pragma once

enum { ROWS = 8, SIDE = 12, PIXELS = ROWS * SIDE * SIDE, CLASSES = 4 };

static inline double pixel(int step, int i) { return ((i * i + 37 * step * i) % 101 - 50) / 32.0; }
static inline int label(int step, int row) { return (row * row + step) % CLASSES; }
