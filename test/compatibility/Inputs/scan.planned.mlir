builtin.module {
  func.func @scan(%A: memref<2x4xf64>, %B: memref<2x4xf64>, %H: memref<2x4xf64>) {
    sure.system (i, t) lean
        ins(%A : memref<2x4xf64> as A[2, 4], %B : memref<2x4xf64> as B[2, 4])
        outs(%H : memref<2x4xf64> as H[2, 4])
        data(A = [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5], B = [1, 2, 3, 4, 8, 0, 0, 1]) {
      sure.storage h(i, t) in [i] of [2]
      sure.equation h(i, t) where (0 <= i < 2, t == -1) order (0, i, 0, 0, 0) {
        %0 = arith.constant 0.000000e+00 : f64
        sure.yield %0 : f64
      }
      sure.equation h(i, t) where (0 <= i < 2, 0 <= t < 4) order (1, 2 * (t floordiv 2), i, t, 0) {
        %1 = sure.read A[i, t] : f64
        %2 = sure.tap h(i, t - 1) : f64
        %3 = arith.mulf %1, %2 : f64
        %4 = sure.read B[i, t] : f64
        %5 = arith.addf %3, %4 : f64
        sure.yield %5 : f64
      }
      sure.output H[i, t] from (i, t) where (0 <= i < 2, 0 <= t < 4) order (1, 2 * (t floordiv 2), i, t, 1) {
        %6 = sure.tap h(i, t) : f64
        sure.yield %6 : f64
      }
    }
    func.return
  }
}
