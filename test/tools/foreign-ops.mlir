// RUN: sure-opt %s --cse --forward-flows -p dce,lower-to-scf | filecheck %s

// CHECK-LABEL: func.func @among_others
// CHECK-NEXT:    %token = "mine.begin"(%x) <{mode = #mine.mode<fast>}> : (memref<4xf64>) -> !mine.token
// CHECK-NEXT:    "mine.region"(%token) ({
// CHECK-NOT:       sure.
// CHECK:           scf.for
// CHECK:           "mine.end"() : () -> ()
// CHECK-NEXT:    }) {note = "kept"} : (!mine.token) -> ()
// CHECK-NEXT:    %one = arith.constant 1 : i32
// CHECK-NEXT:    %sum = arith.addi %one, %one : i32
func.func @among_others(%x: memref<4xf64>, %y: memref<4xf64>) -> i32 {
  %token = "mine.begin"(%x) <{mode = #mine.mode<fast>}> : (memref<4xf64>) -> !mine.token
  "mine.region"(%token) ({
    sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
      sure.output Y[i] from (i) where (0 <= i < 4) {
        %0 = sure.read X[3 - i] : f64
        sure.yield %0 : f64
      }
    }
    "mine.end"() : () -> ()
  }) {note = "kept"} : (!mine.token) -> ()
  %one = arith.constant 1 : i32
  %same = arith.constant 1 : i32
  %sum = arith.addi %one, %same : i32
  func.return %sum : i32
}
