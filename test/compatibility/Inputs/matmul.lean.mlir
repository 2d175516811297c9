builtin.module {
  func.func @matmul(%A: memref<?x4xf64>, %B: memref<4x3xf64>, %C: memref<?x3xf64>, %M: index) {
    sure.system (i, j, k) [M = %M] lean
        ins(%A : memref<?x4xf64> as A[M, 4], %B : memref<4x3xf64> as B[4, 3])
        outs(%C : memref<?x3xf64> as C[M, 3])
        data(A = [1, 2, 3, 4, 5, 6, 7, 8], B = [1, 0, 2, 0, 1, 2, 1, 0, 2, 0, -1, 2]) {
      sure.output C[i, j] from (i, j) where (0 <= i < M, 0 <= j < 3) {
        %0 = arith.constant 0.000000e+00 : f64
        %1 = sure.reduce k from (0) to (4) with %acc = %0 : f64 {
          %2 = sure.read A[i, k] : f64
          %3 = sure.read B[k, j] : f64
          %4 = arith.mulf %2, %3 : f64
          %5 = arith.addf %acc, %4 : f64
          sure.yield %5 : f64
        }
        sure.yield %1 : f64
      }
    }
    func.return
  }
}
