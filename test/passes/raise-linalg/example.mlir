// RUN: sure-opt %s --raise-linalg --verify-uniform="strict=true" | filecheck %s

func.func @product(%A: tensor<2x4xf32>, %B: tensor<4x3xf32>) -> tensor<2x3xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2x3xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x3xf32>) -> tensor<2x3xf32>
  %C = linalg.matmul ins(%A, %B : tensor<2x4xf32>, tensor<4x3xf32>) outs(%zeros : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %C : tensor<2x3xf32>
}

// CHECK:      func.func @product(%A: tensor<2x4xf32>, %B: tensor<4x3xf32>) -> tensor<2x3xf32> {
// CHECK-NEXT:   %empty = tensor.empty()
// CHECK-NEXT:   %C = sure.system (i, j, k) where (0 <= i < 2, 0 <= j < 3, 0 <= k < 4)
// CHECK:        sure.equation a(i, j, k)
// CHECK-NEXT:     sure.tap a(i, j - 1, k)
// CHECK:        sure.equation b(i, j, k)
// CHECK-NEXT:     sure.tap b(i - 1, j, k)
// CHECK:        sure.equation c(i, j, k)
// CHECK-NEXT:     sure.tap c(i, j, k - 1)
// CHECK:        sure.input c(i, j, k) on (k == -1)
// CHECK-NEXT:     arith.constant 0.0
// CHECK:        sure.output C[i, j] from (i, j, k) on (k == 3)
