"builtin.module"() ({
  "func.func"() <{sym_name = "softmax", function_type = (memref<2x3xf64>, memref<2x3xf64>) -> ()}> ({
  ^bb0(%X: memref<2x3xf64>, %Y: memref<2x3xf64>):
    "sure.system"(%X, %Y) <{indices = ["i", "j"], parameters = [], values = {}, tensors = ["X", "Y"], extents = [affine_map<() -> (2, 3)>, affine_map<() -> (2, 3)>], data = {X = array<f64: 1.000000e+00, 2.000000e+00, 3.000000e+00, 1.000000e+03, 1.000000e+03, 0xfff0000000000000>}, operandSegmentSizes = array<i32: 1, 1, 0>}> ({
      "sure.equation"() <{target = "peak", indices = ["i"], domain = [affine_set<(d0) : (d0 >= 0, ((d0 * -1) + 1) >= 0)>]}> ({
        %0 = "arith.constant"() <{value = 0xfff0000000000000 : f64}> : () -> f64
        %1 = "sure.reduce"(%0) <{axis = "j", starts = affine_map<(d0) -> (0)>, stops = affine_map<(d0) -> (3)>}> ({
        ^bb0(%acc: f64):
          %2 = "sure.read"() <{source = "X", map = affine_map<(d0, d1) -> (d0, d1)>}> : () -> f64
          %3 = "arith.maximumf"(%acc, %2) <{fastmath = #arith.fastmath<none>}> : (f64, f64) -> f64
          "sure.yield"(%3) : (f64) -> ()
        }) : (f64) -> f64
        "sure.yield"(%1) : (f64) -> ()
      }) : () -> ()
      "sure.equation"() <{target = "sum", indices = ["i"], domain = [affine_set<(d0) : (d0 >= 0, ((d0 * -1) + 1) >= 0)>]}> ({
        %4 = "arith.constant"() <{value = 0.000000e+00 : f64}> : () -> f64
        %5 = "sure.reduce"(%4) <{axis = "j", starts = affine_map<(d0) -> (0)>, stops = affine_map<(d0) -> (3)>}> ({
        ^bb0(%acc_1: f64):
          %6 = "sure.tap"() <{source = "e", map = affine_map<(d0, d1) -> (d0, d1)>}> : () -> f64
          %7 = "arith.addf"(%acc_1, %6) <{fastmath = #arith.fastmath<none>}> : (f64, f64) -> f64
          "sure.yield"(%7) : (f64) -> ()
        }) : (f64) -> f64
        "sure.yield"(%5) : (f64) -> ()
      }) : () -> ()
      "sure.equation"() <{target = "e", indices = ["i", "j"], domain = [affine_set<(d0, d1) : (d0 >= 0, ((d0 * -1) + 1) >= 0, d1 >= 0, ((d1 * -1) + 2) >= 0)>]}> ({
        %8 = "sure.read"() <{source = "X", map = affine_map<(d0, d1) -> (d0, d1)>}> : () -> f64
        %9 = "sure.tap"() <{source = "peak", map = affine_map<(d0, d1) -> (d0)>}> : () -> f64
        %10 = "arith.subf"(%8, %9) <{fastmath = #arith.fastmath<none>}> : (f64, f64) -> f64
        %11 = "math.exp"(%10) <{fastmath = #arith.fastmath<none>}> : (f64) -> f64
        "sure.yield"(%11) : (f64) -> ()
      }) : () -> ()
      "sure.output"() <{target = "Y", indices = ["i", "j"], domain = [affine_set<(d0, d1) : (d0 >= 0, ((d0 * -1) + 1) >= 0, d1 >= 0, ((d1 * -1) + 2) >= 0)>], subscripts = affine_map<(d0, d1) -> (d0, d1)>}> ({
        %12 = "sure.tap"() <{source = "e", map = affine_map<(d0, d1) -> (d0, d1)>}> : () -> f64
        %13 = "sure.tap"() <{source = "sum", map = affine_map<(d0, d1) -> (d0)>}> : () -> f64
        %14 = "arith.divf"(%12, %13) <{fastmath = #arith.fastmath<none>}> : (f64, f64) -> f64
        "sure.yield"(%14) : (f64) -> ()
      }) : () -> ()
    }) : (memref<2x3xf64>, memref<2x3xf64>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
