// Independent multiply-adds on the widest registers: the most that one core can do. Returns the operations.
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
enum { CHAINS = 12, STEPS = 1 << 22 };
volatile vector factor, sink;

long multiply_adds(void) {
  vector scale = factor, sums[CHAINS];
  for (int n = 0; n < CHAINS; n++) sums[n] = factor;
  for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
    for (int n = 0; n < CHAINS; n++) sums[n] = sums[n] * scale + scale;
  for (int n = 0; n < CHAINS; n++) sink = sums[n];
  return 2L * STEPS * CHAINS * (sizeof(vector) / sizeof(float));
}
