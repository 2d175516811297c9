// RUN: sure-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{'j' is neither an index nor a parameter here}}
  sure.system (i) where (0 <= j < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{not affine}}
  sure.system (i) [N = 2] where (0 <= i * N < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{must have distinct names}}
  sure.system (i, i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{tau needs 1 entries}}
  sure.system (i) where (0 <= i < 4) tau [1, 1] ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{'X' has extents [5], but its type is memref<4xf64>}}
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[5]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  // expected-error @below {{a memref among outs cannot be another operand too}}
  sure.system (i) where (0 <= i < 4) ins(%y : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{a system holds equations, faces and storage, not 'arith.constant'}}
    %0 = arith.constant 1.0 : f64
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{nothing defines 'v'}}
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{'X' takes 1 subscripts, not 2}}
      %0 = sure.read X[i, i] : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{'X' holds f64, not f32}}
      %0 = sure.read X[i] : f32
      sure.yield %0 : f32
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{'X' is not among outs}}
    sure.output X[i] from (i) {
      %0 = arith.constant 1.0 : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.equation v(i) {
      // expected-error @below {{tensors are read in faces, not in equations}}
      %0 = sure.read X[i] : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{use the system's own indices}}
    sure.equation v(j) {
      %0 = arith.constant 1.0 : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.input v(i) on (i == -1) {
      // expected-error @below {{an input face reads tensors, not variables}}
      %0 = sure.tap v(i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{the plane of a face is exactly one linear equality}}
    sure.input v(i) on (i <= -1) {
      %0 = arith.constant 1.0 : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{'test.op' is not supported}}
      %0 = "test.op"() : () -> f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  %0 = "test.op"() : () -> f64
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{a body may use only constants and values computed earlier in it}}
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %1 = arith.constant 0.0 : f64
      // expected-error @below {{only the lean form has 'sure.reduce'}}
      %0 = sure.reduce k from (0) to (4) with %sum = %1 : f64 {
        sure.yield %sum : f64
      }
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{there is storage for 'v', but no such variable}}
    sure.storage v(i) in Y[i]
  }
  func.return
}

// -----

func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    // expected-error @below {{the sure dialect has no op 'sure.equations'}}
    // expected-note @below {{did you mean 'sure.equation'?}}
    sure.equations v(i)
  }
  func.return
}

// -----

// expected-error @below {{this op belongs inside a sure.system}}
%0 = sure.tap v(i) : f64

// -----

// expected-error @below {{belongs inside a sure.system}}
%0 = "sure.tap"() <{source = "v", map = affine_map<(d0) -> (d0)>}> : () -> f64

// -----

// The checks on sets apply to MLIR input too.
func.func @f(%x: memref<4xf64>, %y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins(%x : memref<4xf64> as X[4]) outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{X[4]}}
      %0 = sure.read X[i + 1] : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

// So do the limits of the language.
func.func @f(%y: memref<4xf64>) {
  sure.system (i) where (0 <= i < 4) ins() outs(%y : memref<4xf64> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      // expected-error @below {{the factor of an index at most 2^31}}
      %0 = sure.index (9000000000000000000 * i) : f64
      sure.yield %0 : f64
    }
  }
  func.return
}

// -----

func.func @f() {
  // expected-error @below {{at most 8 different floordiv and mod}}
  sure.system (i) where (0 <= i < 4, i mod 99 mod 97 mod 89 mod 83 mod 79 >= i mod 73 mod 71 mod 67 mod 61) ins() outs() {
  }
  func.return
}
