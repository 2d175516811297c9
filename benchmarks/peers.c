// The peers of the kernels that no library has. Sizes are constants and nothing aliases, as in ours.
#include <math.h>

enum { SIDE = 1024, GRID = 1300, JACOBI_SWEEPS = 100, SEIDEL_SWEEPS = 20, LENGTH = 8192 };

// In the order i, k, j, which is the fastest of the six.
void maxplus(const float a[restrict SIDE][SIDE], const float b[restrict SIDE][SIDE], float c[restrict SIDE][SIDE]) {
#pragma omp parallel for
  for (int i = 0; i < SIDE; i++) {
    for (int j = 0; j < SIDE; j++) c[i][j] = -INFINITY;
    for (int k = 0; k < SIDE; k++)
      for (int j = 0; j < SIDE; j++) {
        float path = a[i][k] + b[k][j];
        c[i][j] = c[i][j] > path ? c[i][j] : path;
      }
  }
}

// Both grids start with the input, and the result is in the first.
void jacobi(double u[restrict GRID + 2][GRID + 2], double v[restrict GRID + 2][GRID + 2]) {
  for (int t = 0; t < JACOBI_SWEEPS; t += 2) {
#pragma omp parallel for
    for (int i = 1; i <= GRID; i++)
      for (int j = 1; j <= GRID; j++)
        v[i][j] = 0.2 * (u[i][j] + u[i][j - 1] + u[i][j + 1] + u[i - 1][j] + u[i + 1][j]);
#pragma omp parallel for
    for (int i = 1; i <= GRID; i++)
      for (int j = 1; j <= GRID; j++)
        u[i][j] = 0.2 * (v[i][j] + v[i][j - 1] + v[i][j + 1] + v[i - 1][j] + v[i + 1][j]);
  }
}

void seidel(double u[restrict GRID + 2][GRID + 2]) {
  for (int t = 0; t < SEIDEL_SWEEPS; t++)
    for (int i = 1; i <= GRID; i++)
      for (int j = 1; j <= GRID; j++)
        u[i][j] = (u[i - 1][j - 1] + u[i - 1][j] + u[i - 1][j + 1] + u[i][j - 1] + u[i][j] + u[i][j + 1] +
                   u[i + 1][j - 1] + u[i + 1][j] + u[i + 1][j + 1]) / 9;
}

void dtw(const float *restrict a, const float *restrict b, float *restrict distance) {
  static float rows[2][LENGTH + 1];
  for (int j = 0; j <= LENGTH; j++) rows[1][j] = j ? INFINITY : 0;
  for (int i = 0; i < LENGTH; i++) {
    const float *restrict above = rows[~i & 1];
    float *restrict row = rows[i & 1], left = row[0] = INFINITY;
    for (int j = 0; j < LENGTH; j++) {
      float nearer = above[j + 1] > above[j] ? above[j] : above[j + 1];
      row[j + 1] = left = fabsf(a[i] - b[j]) + (nearer > left ? left : nearer);
    }
  }
  *distance = rows[(LENGTH - 1) & 1][LENGTH];
}

void edit_distance(const int *restrict a, const int *restrict b, int *restrict distance) {
  static int rows[2][LENGTH + 1];
  for (int j = 0; j <= LENGTH; j++) rows[1][j] = j;
  for (int i = 0; i < LENGTH; i++) {
    const int *restrict above = rows[~i & 1];
    int *restrict row = rows[i & 1], left = row[0] = i + 1;
    for (int j = 0; j < LENGTH; j++) {
      int deleted = above[j + 1] + 1, replaced = above[j] + (a[i] != b[j]);
      int nearer = deleted < replaced ? deleted : replaced;
      row[j + 1] = left = nearer < left + 1 ? nearer : left + 1;
    }
  }
  *distance = rows[(LENGTH - 1) & 1][LENGTH];
}
