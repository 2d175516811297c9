func.func @f(%a: memref<2x2xf32>) -> memref<2x2xf32> attributes {itypes = "_", otypes = "_"} {
  %c = memref.alloc() {name = "c"} : memref<2x2xf32>
  %z = arith.constant 0.0 : f32
  linalg.fill {op_name = "clear"} ins(%z : f32) outs(%c : memref<2x2xf32>)
  linalg.matmul {cast = #linalg.type_fn<cast_signed>, op_name = "product"} ins(%a, %a : memref<2x2xf32>, memref<2x2xf32>) outs(%c : memref<2x2xf32>)
  return %c : memref<2x2xf32>
}
