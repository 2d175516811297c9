func.func @f() -> tensor<1x3xf32> {
  %x = arith.constant dense<[[0.0, 0.0, 0.693147182]]> : tensor<1x3xf32>
  %i0 = arith.constant 0 : i64
  %low = arith.constant 0xFF800000 : f32
  %zero = arith.constant 0.0 : f32
  %ei = tensor.empty() : tensor<1xi64>
  %ef = tensor.empty() : tensor<1xf32>
  %fi = linalg.fill ins(%i0 : i64) outs(%ei : tensor<1xi64>) -> tensor<1xi64>
  %ff = linalg.fill ins(%low : f32) outs(%ef : tensor<1xf32>) -> tensor<1xf32>
  %top:2 = linalg.generic {indexing_maps = [affine_map<(a,b) -> (a,b)>, affine_map<(a,b) -> (a)>, affine_map<(a,b) -> (a)>], iterator_types = ["parallel", "reduction"]} ins(%x : tensor<1x3xf32>) outs(%ff, %fi : tensor<1xf32>, tensor<1xi64>) {
  ^bb0(%v: f32, %best: f32, %where: i64):
    %j = linalg.index 1 : index
    %j64 = arith.index_cast %j : index to i64
    %more = arith.cmpf ogt, %v, %best : f32
    %w = arith.select %more, %j64, %where : i64
    %m = arith.maximumf %v, %best : f32
    linalg.yield %m, %w : f32, i64
  } -> (tensor<1xf32>, tensor<1xi64>)
  %e = tensor.empty() : tensor<1x3xf32>
  %ex = linalg.generic {indexing_maps = [affine_map<(a,b) -> (a,b)>, affine_map<(a,b) -> (a)>, affine_map<(a,b) -> (a,b)>], iterator_types = ["parallel", "parallel"]} ins(%x, %top#0 : tensor<1x3xf32>, tensor<1xf32>) outs(%e : tensor<1x3xf32>) {
  ^bb0(%v: f32, %m: f32, %o: f32):
    %d = arith.subf %v, %m : f32
    %r = math.exp %d : f32
    linalg.yield %r : f32
  } -> tensor<1x3xf32>
  return %ex : tensor<1x3xf32>
}
