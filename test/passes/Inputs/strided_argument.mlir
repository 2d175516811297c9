func.func @f(%a: memref<2x2xf32, strided<[?, ?], offset: ?>>, %b: memref<2x2xf32>) {
  linalg.generic {indexing_maps = [affine_map<(a,b) -> (a,b)>, affine_map<(a,b) -> (a,b)>], iterator_types = ["parallel", "parallel"]} ins(%a : memref<2x2xf32, strided<[?, ?], offset: ?>>) outs(%b : memref<2x2xf32>) {
  ^bb0(%x: f32, %o: f32):
    %r = arith.addf %x, %x : f32
    linalg.yield %r : f32
  }
  return
}
