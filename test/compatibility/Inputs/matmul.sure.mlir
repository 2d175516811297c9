builtin.module {
  func.func @matmul(%A: memref<2x4xf64>, %B: memref<4x3xf64>, %C: memref<2x3xf64>) {
    sure.system (i, j, k) [M = 2, N = 3, K = 4] where (0 <= i < M, 0 <= j < N, 0 <= k < K) tau [1, 1, 1]
        ins(%A : memref<2x4xf64> as A[M, K], %B : memref<4x3xf64> as B[K, N])
        outs(%C : memref<2x3xf64> as C[M, N] zeroed)
        data(A = [1, 2, 3, 4, 5, 6, 7, 8], B = [1, 0, 2, 0, 1, 2, 1, 0, 2, 0, -1, 2]) {
      sure.input a(i, j, k) on (j == -1) where (0 <= i < M, 0 <= k < K) {
        %0 = sure.read A[i, k] : f64
        sure.yield %0 : f64
      }
      sure.input b(i, j, k) on (i == -1) where (0 <= j < N, 0 <= k < K) {
        %1 = sure.read B[k, j] : f64
        sure.yield %1 : f64
      }
      sure.input c(i, j, k) on (k == -1) where (0 <= i < M, 0 <= j < N) {
        %2 = arith.constant 0.000000e+00 : f64
        sure.yield %2 : f64
      }
      sure.equation a(i, j, k) {
        %3 = sure.tap a(i, j - 1, k) : f64
        sure.yield %3 : f64
      }
      sure.equation b(i, j, k) {
        %4 = sure.tap b(i - 1, j, k) : f64
        sure.yield %4 : f64
      }
      sure.equation c(i, j, k) {
        %5 = sure.tap c(i, j, k - 1) : f64
        %6 = sure.tap a(i, j - 1, k) : f64
        %7 = sure.tap b(i - 1, j, k) : f64
        %8 = arith.mulf %6, %7 : f64
        %9 = arith.addf %5, %8 : f64
        sure.yield %9 : f64
      }
      sure.output C[i, j] from (i, j, k) on (k == K - 1) where (0 <= i < M, 0 <= j < N) {
        %10 = sure.tap c(i, j, k) : f64
        sure.yield %10 : f64
      }
    }
    func.return
  }
}
