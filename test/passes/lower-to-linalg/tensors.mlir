// RUN: sure-opt %s --split-input-file --lower-to-linalg --verify-diagnostics | filecheck %s

// A fill becomes a pad, an offset a slice, and the initial value the op's own output.
// CHECK-LABEL: @update
// CHECK:       %X_padded = tensor.pad %X low[1] high[0]
// CHECK:       tensor.extract_slice %X_padded[0] [4] [1]
// CHECK:       linalg.generic {{.*}} outs(%Y : tensor<4xf32>)
func.func @update(%X: tensor<4xf32>, %Y: tensor<4xf32>) -> tensor<4xf32> {
  %r = sure.system (i) where (0 <= i < 4)
      ins(%X : tensor<4xf32> as X[4] fill 0) outs(%Y : tensor<4xf32> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %x = sure.read X[i - 1] : f32
      %y = sure.read Y[i] : f32
      %z = arith.addf %x, %y : f32
      sure.yield %z : f32
    }
  }
  return %r : tensor<4xf32>
}

// -----

// An output that reads other elements of itself reads them from a copy.
// CHECK-LABEL: @shift
// CHECK:       linalg.generic {{.*}} ins(%Y : memref<4xf32>) outs([[COPY:%[a-zA-Z_0-9]+]] : memref<4xf32>)
// CHECK:       memref.subview [[COPY]][0] [3] [1]
func.func @shift(%Y: memref<4xf32>) {
  sure.system (i) where (1 <= i < 4) ins() outs(%Y : memref<4xf32> as Y[4]) {
    sure.output Y[i] from (i) where (1 <= i < 4) {
      %y = sure.read Y[i - 1] : f32
      sure.yield %y : f32
    }
  }
  return
}

// -----

// CHECK-LABEL: @mixed
// CHECK-NEXT:  sure.system
func.func @mixed(%X: tensor<4xf32>, %Y: memref<4xf32>) {
  // expected-remark @+1 {{it has both tensors and memrefs as operands}}
  sure.system (i) where (0 <= i < 4) ins(%X : tensor<4xf32> as X[4]) outs(%Y : memref<4xf32> as Y[4]) {
    sure.output Y[i] from (i) where (0 <= i < 4) {
      %x = sure.read X[i] : f32
      sure.yield %x : f32
    }
  }
  return
}
