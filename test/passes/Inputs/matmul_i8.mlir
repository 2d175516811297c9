func.func @f() -> tensor<1x1xi32> {
  %a = arith.constant dense<100> : tensor<1x2xi8>
  %b = arith.constant dense<-100> : tensor<2x1xi8>
  %z = arith.constant dense<0> : tensor<1x1xi32>
  %c = linalg.matmul  ins(%a, %b : tensor<1x2xi8>, tensor<2x1xi8>) outs(%z : tensor<1x1xi32>) -> tensor<1x1xi32>
  return %c : tensor<1x1xi32>
}
