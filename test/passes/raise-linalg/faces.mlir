// RUN: sure-opt %s --split-input-file --raise-linalg --verify-uniform="strict=true" | filecheck %s

// A pad becomes the fill of its source, even if its extent is asked for. The samples slide along a diagonal.
// CHECK-LABEL: @padded
// CHECK-NOT:   tensor.pad
// CHECK:       ins(%X : tensor<?xf32> as X[N0] fill 0, %W : tensor<3xf32> as W[3])
// CHECK:       sure.tap x(i - 1, j + 1)
// CHECK:       sure.input x(i, j) on (i == -1)
// CHECK-NEXT:    sure.read X[i + j - 1]
// CHECK:       sure.input x(i, j) on (j == 3)
func.func @padded(%X: tensor<?xf32>, %W: tensor<3xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %p = tensor.pad %X low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<?xf32> to tensor<?xf32>
  %length = tensor.dim %p, %c0 : tensor<?xf32>
  %n = arith.subi %length, %c2 : index
  %e = tensor.empty(%n) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %Y = linalg.generic {
      indexing_maps = [affine_map<(i, k) -> (i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%p, %W : tensor<?xf32>, tensor<3xf32>) outs(%zeros : tensor<?xf32>) {
  ^bb0(%x: f32, %w: f32, %sum: f32):
    %0 = arith.mulf %x, %w : f32
    %1 = arith.addf %sum, %0 : f32
    linalg.yield %1 : f32
  } -> tensor<?xf32>
  return %Y : tensor<?xf32>
}

// -----

// One chain runs through both reduced loops: from the end of each row to the start of the next.
// CHECK-LABEL: @total
// CHECK-NEXT:  sure.system
// CHECK:       sure.equation y_so_far(i, j) where (j >= 1)
// CHECK-NEXT:    sure.tap y(i, j - 1)
// CHECK:       sure.equation y_so_far(i, j) where (i >= 1, j == 0)
// CHECK-NEXT:    sure.tap y(i - 1, j + 3)
// CHECK:       sure.input y_so_far(i, j) on (i == -1)
// CHECK-NEXT:    arith.constant 2.5
func.func @total(%X: memref<3x4xf64>, %Y: memref<f64>) {
  %start = arith.constant 2.5 : f64
  linalg.fill ins(%start : f64) outs(%Y : memref<f64>)
  linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],
      iterator_types = ["reduction", "reduction"]} ins(%X : memref<3x4xf64>) outs(%Y : memref<f64>) {
  ^bb0(%x: f64, %sum: f64):
    %0 = arith.addf %sum, %x : f64
    linalg.yield %0 : f64
  }
  return
}

// -----

// A fill that another op may see is not folded.
// CHECK-LABEL: @observed
// CHECK:       sure.system (i, j) where
// CHECK:       "other.print"
// CHECK:       sure.system (i, j, k) where
// CHECK:       sure.read C[i, j]
func.func @observed(%A: memref<2x2xf32>, %C: memref<2x2xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%C : memref<2x2xf32>)
  "other.print"(%C) : (memref<2x2xf32>) -> ()
  linalg.matmul ins(%A, %A : memref<2x2xf32>, memref<2x2xf32>) outs(%C : memref<2x2xf32>)
  return
}
