// REQUIRES: mlir-opt
// RUN: sure-opt %s --lower-to-affine --print-debuginfo > %t
// RUN: filecheck %s < %t
// RUN: %mlir-opt --allow-unregistered-dialect %t

// A union of sets is no affine.if. The ops around the system stay, and the loops point at the equations.
// CHECK-LABEL: @ends
// CHECK:       "other.before"
// CHECK:       affine.for %i = 0 to %n
// CHECK:         arith.ori
// CHECK:         scf.if
// CHECK:           affine.load %x[%n + %i * -1 + -1] {{.*}} loc("equations.sure":3:1)
// CHECK:       "other.after"
func.func @ends(%x: memref<?xf64>, %y: memref<?xf64>, %n: index) {
  "other.before"(%x) : (memref<?xf64>) -> ()
  sure.system (i) [N = %n] lean ins(%x : memref<?xf64> as X[N]) outs(%y : memref<?xf64> as Y[N]) {
    sure.output Y[i] from (i) where (0 <= i < N) {
      %value = sure.if (i <= 1) or (i >= N - 2) -> f64 {
        %read = sure.read X[N - 1 - i] : f64
        sure.yield %read : f64
      } else {
        %index = sure.index (i) : f64
        sure.yield %index : f64
      }
      sure.yield %value : f64
    } loc("equations.sure":3:1)
  }
  "other.after"(%y) : (memref<?xf64>) -> ()
  func.return
}

// A size that varies inside another loop is no affine symbol.
// CHECK-LABEL: @growing
// CHECK-NOT:   affine.
// CHECK:       scf.for %n
// CHECK:         scf.for %i{{.*}} to %n
func.func @growing(%y: memref<?xf64>, %first: index, %last: index) {
  scf.for %n = %first to %last step %first {
    sure.system (i) [N = %n] lean ins() outs(%y : memref<?xf64> as Y[N]) {
      sure.output Y[i] from (i) where (0 <= i < N) {
        %index = sure.index (i) : f64
        sure.yield %index : f64
      }
    }
  }
  func.return
}
