// RUN: sure-opt %s --split-input-file --raise-linalg --verify-diagnostics | filecheck %s
// CHECK-NOT: sure.system

func.func @named(%X: memref<4xf32>, %Y: memref<4xf32>) {
  // expected-remark @+2 {{this 'linalg.exp' is not raised: it does not spell out its indexing maps}}
  // expected-note @+1 {{--linalg-generalize-named-ops}}
  linalg.exp ins(%X : memref<4xf32>) outs(%Y : memref<4xf32>)
  return
}

// -----

func.func @bytes(%A: memref<2x2xi4>, %C: memref<2x2xi32>) {
  // expected-remark @+1 {{it works on i4}}
  linalg.matmul ins(%A, %A : memref<2x2xi4>, memref<2x2xi4>) outs(%C : memref<2x2xi32>)
  return
}

// -----

func.func @overlap(%A: memref<2x2xf32>, %C: memref<2x2xf32>) {
  // expected-remark @+1 {{one of its outputs may share memory with another operand}}
  linalg.matmul ins(%A, %C : memref<2x2xf32>, memref<2x2xf32>) outs(%C : memref<2x2xf32>)
  return
}

// -----

func.func @empty(%A: memref<2x0xf32>, %B: memref<0x2xf32>, %C: memref<2x2xf32>) {
  // expected-remark @+1 {{one of its loops is empty}}
  linalg.matmul ins(%A, %B : memref<2x0xf32>, memref<0x2xf32>) outs(%C : memref<2x2xf32>)
  return
}

// -----

func.func @sine(%X: memref<4xf32>) {
  // expected-remark @+1 {{a system has no counterpart of this 'mine.sin' in its body}}
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%X : memref<4xf32>) {
  ^bb0(%x: f32):
    %0 = "mine.sin"(%x) : (f32) -> f32
    linalg.yield %0 : f32
  }
  return
}

// -----

func.func @scatter(%X: memref<3x3xf32>, %Y: memref<5xf32>) {
  // expected-remark @+1 {{a subscript of its output is neither one loop index nor a constant}}
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>],
      iterator_types = ["reduction", "reduction"]} ins(%X : memref<3x3xf32>) outs(%Y : memref<5xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  }
  return
}

// -----

func.func @gather(%K: tensor<4xi32>, %X: tensor<9xf32>, %Y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-remark @+1 {{it uses an index that is not affine in its loop indices and extents}}
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%K : tensor<4xi32>) outs(%Y : tensor<4xf32>) {
  ^bb0(%k: i32, %y: f32):
    %0 = arith.index_cast %k : i32 to index
    %1 = tensor.extract %X[%0] : tensor<9xf32>
    linalg.yield %1 : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @padding(%X: tensor<4xf32>, %value: f32) -> tensor<6xf32> {
  // expected-remark @+1 {{this 'tensor.pad' is not raised: its amounts and its value are not all constants}}
  %p = tensor.pad %X low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %value : f32
  } : tensor<4xf32> to tensor<6xf32>
  return %p : tensor<6xf32>
}
