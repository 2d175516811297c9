// REQUIRES: mlir-opt
// RUN: %mlir-opt %s --mlir-print-op-generic -o %t
// RUN: sure-opt %t | %mlir-opt --mlir-print-op-generic | diff - %t

// xDSL has ops of these names, but would refuse these properties or print the ops without them.
func.func @untouched(%a: memref<4x4xf32>, %i: index, %x: f32) {
  linalg.matmul indexing_maps = [
      affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>]
    ins(%a, %a : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
  %0 = affine.load %a[%i, 0] {mine.note} : memref<4x4xf32>
  %1 = memref.load %a[%i, %i] {alignment = 4} : memref<4x4xf32>
  %2 = arith.truncf %x downward : f32 to bf16
  %3 = affine.parallel (%j) = (0) to (4) reduce ("addf") -> f32 {
    affine.yield %x : f32
  }
  vector.print %3 : f32
  func.return
}
