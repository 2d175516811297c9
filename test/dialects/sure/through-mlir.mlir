// REQUIRES: mlir-opt
// RUN: sure-opt %S/round-trip.mlir --print-op-generic --print-debuginfo \
// RUN:   | %mlir-opt --allow-unregistered-dialect --mlir-print-debuginfo \
// RUN:   | sure-opt --print-debuginfo | filecheck %s

// Locations come back through the aliases that mlir-opt prints at the end of a file.
// CHECK: sure.system sums (i, j) [N = %{{.*}}, M = 3] where (0 <= i < N, 0 <= j < M) tau [1, 1]
// CHECK: sure.tap s(i, j - 1) : f32 loc("{{.*}}round-trip.mlir":24:7)
// CHECK: sure.storage v(i) in [i mod 2] of [2]
// CHECK: sure.reduce k from (0) to (4, i + 2)
