// RUN: sure-opt %s --cse --forward-flows | filecheck %s

// A body may share a constant with its function, and widen a comparison as MLIR's canonicaliser does.
// CHECK:      sure.output
// CHECK-DAG:    %[[HALF:.*]] = arith.constant 5.000000e-01 : f64
// CHECK-DAG:    %[[ABOVE:.*]] = arith.cmpf ogt, %{{.*}}, %[[HALF]] : f64
// CHECK-DAG:    %[[ONE:.*]] = arith.constant 1 : i32
// CHECK-DAG:    %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK:        arith.select %[[ABOVE]], %[[ONE]], %[[ZERO]] : i32
func.func @threshold(%x: memref<4xf64>, %y: memref<4xi32>) -> f64 {
  %half = arith.constant 0.5 : f64
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xi32> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = sure.read X[i] : f64
      %1 = arith.constant 0.5 : f64
      %2 = arith.cmpf ogt, %0, %1 : f64
      %3 = arith.extui %2 : i1 to i32
      sure.yield %3 : i32
    }
  }
  func.return %half : f64
}
