func.func @f() -> tensor<3xf32> {
  %sums = arith.constant dense<[3.0, 6.0, 5.0]> : tensor<3xf32>
  %e = tensor.empty() : tensor<3xf32>
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %y = linalg.generic {indexing_maps = [affine_map<(a) -> (a)>, affine_map<(a) -> (a)>], iterator_types = ["parallel"]} ins(%sums : tensor<3xf32>) outs(%e : tensor<3xf32>) {
  ^bb0(%s: f32, %o: f32):
    %i = linalg.index 0 : index
    %p = arith.index_cast %i : index to i64
    %from = arith.subi %p, %c1 : i64
    %to = arith.addi %p, %c2 : i64
    %lo = arith.maxsi %from, %c0 : i64
    %hi = arith.minsi %to, %c3 : i64
    %n = arith.subi %hi, %lo : i64
    %d = arith.sitofp %n : i64 to f32
    %r = arith.divf %s, %d : f32
    linalg.yield %r : f32
  } -> tensor<3xf32>
  return %y : tensor<3xf32>
}
