builtin.module {
  func.func @scan(%A: memref<2x4xf64>, %B: memref<2x4xf64>, %H: memref<2x4xf64>) {
    sure.system (i, t) [M = 2, T = 4] where (0 <= i < M, 0 <= t < T) tau [0, 1]
        ins(%A : memref<2x4xf64> as A[M, T], %B : memref<2x4xf64> as B[M, T])
        outs(%H : memref<2x4xf64> as H[M, T] zeroed)
        data(A = [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5], B = [1, 2, 3, 4, 8, 0, 0, 1]) attributes {schedule = {kind = "linear", tau = array<i64: 0, 1>, latency = 4 : i64, work = 8 : i64}} {
      sure.input a(i, t) where (0 <= i < M, 0 <= t < T) {
        %0 = sure.read A[i, t] : f64
        sure.yield %0 : f64
      }
      sure.input b(i, t) where (0 <= i < M, 0 <= t < T) {
        %1 = sure.read B[i, t] : f64
        sure.yield %1 : f64
      }
      sure.input h(i, t) on (t == -1) where (0 <= i < M) {
        %2 = arith.constant 0.000000e+00 : f64
        sure.yield %2 : f64
      }
      sure.equation h(i, t) time (t) {
        %3 = sure.tap a(i, t) : f64
        %4 = sure.tap h(i, t - 1) : f64
        %5 = arith.mulf %3, %4 : f64
        %6 = sure.tap b(i, t) : f64
        %7 = arith.addf %5, %6 : f64
        sure.yield %7 : f64
      }
      sure.output H[i, t] from (i, t) where (0 <= i < M, 0 <= t < T) {
        %8 = sure.tap h(i, t) : f64
        sure.yield %8 : f64
      }
    }
    func.return
  }
}
