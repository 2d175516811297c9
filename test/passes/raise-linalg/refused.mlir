// RUN: sure-opt %s --split-input-file --raise-linalg --verify-diagnostics | filecheck %s
// CHECK-NOT: sure.system

func.func @unknown(%X: memref<4xf32>) {
  // expected-remark @+1 {{this 'linalg.novel' is not raised: it has no indexing maps}}
  "linalg.novel"(%X) : (memref<4xf32>) -> ()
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

func.func @asserts(%X: memref<4xf32>, %limit: f32) {
  // expected-remark @+1 {{its body asserts something other than that a subscript is in range}}
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%X : memref<4xf32>) {
  ^bb0(%x: f32):
    %small = arith.cmpf olt, %x, %limit : f32
    cf.assert %small, "too large"
    linalg.yield %limit : f32
  }
  return
}

// -----

func.func @padding(%X: tensor<4xf32>, %amount: index, %value: f32) -> tensor<?xf32> {
  // expected-remark @+1 {{this 'tensor.pad' is not raised: its offsets and sizes are not affine in the extents}}
  %p = tensor.pad %X low[%amount] high[1] {
  ^bb0(%i: index):
    tensor.yield %value : f32
  } : tensor<4xf32> to tensor<?xf32>
  return %p : tensor<?xf32>
}
