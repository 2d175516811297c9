// REQUIRES: mlir-opt
// RUN: sure-opt %s --print-op-generic | %mlir-opt | filecheck %s

// xDSL alone would turn each index into a symbol, which mlir-opt refuses, and print %n - %i as %i - %i.
// CHECK:      func.func @reverse(%[[X:.*]]: memref<8xf32>, %[[N:.*]]: index)
// CHECK-NEXT:   affine.for %[[I:.*]] = 0 to 4 {
// CHECK-NEXT:     affine.load %[[X]][-%[[I]] + %[[N]]]
// CHECK-NEXT:     affine.store %{{.*}}, %[[X]][%[[I]] + 1]
func.func @reverse(%x: memref<8xf32>, %n: index) {
  affine.for %i = 0 to 4 {
    %0 = "affine.load"(%x, %i, %n) <{map = affine_map<(d0)[s0] -> (-d0 + s0)>}> : (memref<8xf32>, index, index) -> f32
    affine.store %0, %x[%i + 1] : memref<8xf32>
  }
  func.return
}
