// RUN: sed 's/\[i mod 2\] of \[2\]/[] of []/' %S/example.mlir | not sure-opt -f mlir --verify-lowering 2>&1 | filecheck %s --check-prefix=STORAGE
// STORAGE: error: f(-1) may overwrite f(-2) before f(0) reads it when N = 1

// A lowering trusts no plan that it is given, even when it is not asked to verify.
// RUN: sed 's/order (N)/order (5)/' %S/example.mlir | env SURE_IR_VERIFY= not sure-opt -f mlir --lower-to-scf 2>&1 | filecheck %s --check-prefix=ORDER
// ORDER: error: Y[0] reads f(5) when N = 6, but the loops may run it first

// RUN: sure-opt %s --verify-diagnostics --verify-lowering
func.func @shift(%y: memref<4xf64>) {
  sure.system (i) lean ins() outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @+2 {{Y[1] may overwrite the initial Y[i - 1] before Y[2] reads it}}
    // expected-note @+1 {{let --plan-loops choose}}
    sure.output Y[i] from (i) where (1 <= i < 4) order (i) {
      %old = sure.read Y[i - 1] : f64
      sure.yield %old : f64
    }
  }
  func.return
}
