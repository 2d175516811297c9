// RUN: sure-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.equation v(i) where (0 <= i < 3) {
      %0 = sure.read A[i] : f64
      sure.yield %0 : f64
    }
    // expected-error @+1 {{both define v(2)}}
    sure.equation v(i) where (2 <= i < 4) {
      %0 = sure.read A[0] : f64
      sure.yield %0 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.equation v(i) where (0 <= i < 3) {
      %0 = sure.read A[i] : f64
      sure.yield %0 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @+1 {{at i = 3, the tap v(i) reads v(3), which no equation covers}}
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = arith.constant 0.0 : f64
      %1 = sure.reduce k from (0) to (3) with %sum = %0 : f64 {
        %2 = sure.if (i + k <= 4) -> f64 {
          // expected-error @+1 {{at (i,k) = (2,2), A[i + k] is A[4], but the extents are A[4]}}
          %3 = sure.read A[i + k] : f64
          sure.yield %3 : f64
        } else {
          sure.yield %sum : f64
        }
        sure.yield %2 : f64
      }
      sure.yield %1 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @+1 {{several points write Y[0], such as i = 0 and i = 1, but in the lean form an element has one writer}}
    sure.output Y[i floordiv 2] from (i) where (0 <= i < 4) {
      %0 = sure.read A[i] : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @+1 {{the domain of 'v' is unbounded: 'i' has no upper bound}}
    sure.equation v(i) where (i >= 0) {
      %0 = sure.read A[0] : f64
      sure.yield %0 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @+1 {{the lean form has no input faces}}
    sure.input v(i) where (0 <= i < 4) {
      %0 = sure.read A[i] : f64
      sure.yield %0 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%a: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) lean ins(%a : memref<4xf64> as A[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.equation v(i) where (0 <= i < 4) {
      %0 = sure.tap w() : f64
      sure.yield %0 : f64
    }
    sure.equation w() {
      // expected-error @+1 {{w() depends on itself: its taps go round the cycle w() -> v(2) -> w()}}
      %0 = sure.tap v(2) : f64
      sure.yield %0 : f64
    }
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}
