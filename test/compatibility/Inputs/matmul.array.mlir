builtin.module {
  func.func @matmul(%A: memref<2x4xf64>, %B: memref<4x3xf64>, %C: memref<2x3xf64>) {
    sure.system (i, j, k) [M = 2, N = 3, K = 4] where (0 <= i < M, 0 <= j < N, 0 <= k < K) tau [1, 1, 1]
        ins(%A : memref<2x4xf64> as A[M, K], %B : memref<4x3xf64> as B[K, N])
        outs(%C : memref<2x3xf64> as C[M, N] zeroed)
        data(A = [1, 2, 3, 4, 5, 6, 7, 8], B = [1, 0, 2, 0, 1, 2, 1, 0, 2, 0, -1, 2]) attributes {schedule = {kind = "linear", tau = array<i64: 1, 1, 1>, latency = 7 : i64, work = 72 : i64}, array = {projection = array<i64: 0, 0, 1>, allocation = ["i", "j"], processors = 6 : i64, period = 1 : i64, cycles = 7 : i64, span = array<i64: 0, 6>, utilisation = 0.5714285714285714 : f64, stationary = ["c"], moving = ["a", "b"], registers = 3 : i64, registersByVariable = {a = 1 : i64, b = 1 : i64, c = 1 : i64}, links = [{variable = "a", direction = array<i64: 0, 1>, delay = 1 : i64}, {variable = "b", direction = array<i64: 1, 0>, delay = 1 : i64}, {variable = "c", direction = array<i64: 0, 0>, delay = 1 : i64}], inputs = [{elements = ["A[i][k]"], variable = "a", vector = array<i64: 0, 1, 0>, processor = ["i", "0"], cycle = "i + k", span = array<i64: 0, 4>, points = "0 <= i < 2, j = -1, 0 <= k < 4"}, {elements = ["B[k][j]"], variable = "b", vector = array<i64: 1, 0, 0>, processor = ["0", "j"], cycle = "j + k", span = array<i64: 0, 5>, points = "i = -1, 0 <= j < 3, 0 <= k < 4"}, {elements = [], variable = "c", vector = array<i64: 0, 0, 1>, processor = ["i", "j"], cycle = "i + j", span = array<i64: 0, 3>, points = "0 <= i < 2, 0 <= j < 3, k = -1"}], outputs = [{elements = ["C[i][j]"], variable = "c", tap = "c(i,j,k)", processor = ["i", "j"], cycle = "i + j + 3", span = array<i64: 3, 6>, points = "0 <= i < 2, 0 <= j < 3, k = 3"}]}} {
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
      sure.equation a(i, j, k) time (i + j + k) {
        %3 = sure.tap a(i, j - 1, k) : f64
        sure.yield %3 : f64
      }
      sure.equation b(i, j, k) time (i + j + k) {
        %4 = sure.tap b(i - 1, j, k) : f64
        sure.yield %4 : f64
      }
      sure.equation c(i, j, k) time (i + j + k) {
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
