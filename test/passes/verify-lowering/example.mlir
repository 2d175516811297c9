// RUN: sure-opt %s --verify-lowering | filecheck %s
// Fibonacci numbers in two cells: each one replaces the older of the two that it reads.

// CHECK: sure.storage f(i) in [i mod 2] of [2]
func.func @fibonacci(%y: memref<1xf64>, %n: index) {
  sure.system (i) [N = %n] lean ins() outs(%y : memref<1xf64> as Y[1]) {
    sure.storage f(i) in [i mod 2] of [2]
    sure.equation f(i) where (-2 <= i < 0) order (i) {
      %one = arith.constant 1.0 : f64
      sure.yield %one : f64
    }
    sure.equation f(i) where (0 <= i < N) order (i) {
      %last = sure.tap f(i - 1) : f64
      %older = sure.tap f(i - 2) : f64
      %sum = arith.addf %last, %older : f64
      sure.yield %sum : f64
    }
    sure.output Y[0] from () where () order (N) {
      %result = sure.tap f(N - 1) : f64
      sure.yield %result : f64
    }
  }
  func.return
}
