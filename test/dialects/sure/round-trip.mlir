// RUN: sure-opt %s -o %t.custom && filecheck %s < %t.custom
// RUN: sure-opt %t.custom --print-op-generic | sure-opt | diff - %t.custom

// CHECK-LABEL: func.func @prefix_sums
// CHECK-NEXT:    sure.system sums (i, j) [N = %n, M = 3] where (0 <= i < N, 0 <= j < M) tau [1, 1]
// CHECK-NEXT:      ins(%x : memref<?x3xf32> as X[N, M] fill -1)
// CHECK-NEXT:      outs(%y : memref<?xf32> as Y[N] zeroed)
// CHECK-NEXT:      data(X = [2, -0, 1.0e+100, -inf, nan, 0.1]) attributes {user.note = "kept"} {
func.func @prefix_sums(%x: memref<?x3xf32>, %y: memref<?xf32>, %n: index) {
  sure.system sums (i, j) [N = %n, M = 3] where (0 <= i < N, 0 <= j < M) tau [1, 1]
      ins(%x : memref<?x3xf32> as X[N, M] fill -1)
      outs(%y : memref<?xf32> as Y[N] zeroed)
      data(X = [2.0, -0.0, 1.0e100, -inf, nan, 0.1]) attributes {user.note = "kept"} {
    // CHECK:      sure.input s(i, j) on (j == -1) where (0 <= i < N) {
    // CHECK-NEXT:   sure.read X[i - 1, 0] : f32
    sure.input s(i, j) on (j == -1) where (0 <= i < N) {
      %0 = sure.read X[i - 1, 0] : f32
      sure.yield %0 : f32
    }
    // CHECK:      sure.equation s(i, j) time (i + j) {
    // CHECK-NEXT:   sure.tap s(i, j - 1) : f32
    // CHECK-NEXT:   sure.index (2 * i + (j floordiv 2)) : f32
    sure.equation s(i, j) time (i + j) {
      %0 = sure.tap s(i, j - 1) : f32
      %1 = sure.index (i * 2 + j floordiv 2) : f32
      %2 = arith.addf %0, %1 : f32
      sure.yield %2 : f32
    }
    // CHECK: sure.output Y[N - i - 1] from (i, j) on (j == M - 1) where (0 <= i < N) {
    sure.output Y[N - 1 - i] from (i, j) on (j == M - 1) where (0 <= i < N) {
      %0 = sure.tap s(i, j) : f32
      sure.yield %0 : f32
    }
  }
  func.return
}

// CHECK-LABEL: func.func @lean_on_tensors
// CHECK-NEXT:    %y = sure.system (i, k) lean
func.func @lean_on_tensors(%a: tensor<4x4xf64>, %init: tensor<4xf64>) -> tensor<4xf64> {
  %y = sure.system (i, k) lean ins(%a : tensor<4x4xf64> as A[4, 4]) outs(%init : tensor<4xf64> as Y[4]) {
    // CHECK-NEXT: ins(%a : tensor<4x4xf64> as A[4, 4])
    // CHECK:      sure.storage v(i) in [i mod 2] of [2]
    sure.storage v(i) in [i mod 2] of [2]
    // CHECK:      sure.equation v(i) where (0 <= i < 2) or (2 <= i < 4) order (i, 0) parallel [0] {
    // CHECK:        sure.reduce k from (0) to (4, i + 2) with %sum = %{{.*}} : f64 {
    // CHECK-NEXT:     sure.if (k <= i) -> f64 {
    // CHECK:          } else {
    sure.equation v(i) where (0 <= i < 2) or (2 <= i < 4) order (i, 0) parallel [0] {
      %0 = sure.read Y[i] : f64
      %1 = sure.reduce k from (0) to (4, i + 2) with %sum = %0 : f64 {
        %2 = sure.if (k <= i) -> f64 {
          %3 = sure.read A[i, k] : f64
          sure.yield %3 : f64
        } else {
          %4 = sure.read A[k, i] : f64
          sure.yield %4 : f64
        }
        %5 = arith.addf %sum, %2 : f64
        sure.yield %5 : f64
      }
      sure.yield %1 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) order (i, 1) {
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return %y : tensor<4xf64>
}
