// The code follows the tile of the group, and the numbers of a method.
// RUN: sure-opt %s --lower-for-cpu | filecheck %s
// RUN: sed 's/by 16/by 24/; s/vectors = 2/vectors = 3/' %s | sure-opt -f mlir --lower-for-cpu | filecheck %s --check-prefix=EDITED

// CHECK:         %T = memref.alloc() {{.*}} : memref<17x48xf32>
// CHECK-COUNT-2: arith.subf {{.*}} : vector<8xf32>
// CHECK-NOT:     arith.subf

// EDITED:         %T = memref.alloc() {{.*}} : memref<25x48xf32>
// EDITED-COUNT-3: arith.subf {{.*}} : vector<8xf32>
// EDITED-NOT:     arith.subf

// What is written stays, and what is left out is filled in.
// RUN: sure-opt %s --select-methods | filecheck %s --check-prefix=KEPT
// KEPT: stage.group (i from 0 to 96 by 16) parallel 2
// KEPT: stage.map method pointwise(
// KEPT: stage.map method pointwise(lane = j, vectors = 2, rows = 1, across = false

func.func @differences(%X: memref<97x48xf32>, %Y: memref<96x48xf32>) {
  stage.program for avx2 ins(%X : memref<97x48xf32> as X[97, 48]) outs(%Y : memref<96x48xf32> as Y[96, 48]) {
    stage.group (i from 0 to 96 by 16) parallel 2 slices(T[i halo(0, 1), *], Y[i, *]) {
      stage.buffer T[97, 48] : f32
      stage.map {
        sure.output T[i, j] from (i, j) where (0 <= i < 97, 0 <= j < 48) {
          %x = sure.read X[i, j] : f32
          %root = math.sqrt %x : f32
          sure.yield %root : f32
        }
      }
      stage.map method pointwise(lane = j, vectors = 2, rows = 1, aligned = false) {
        sure.output Y[i, j] from (i, j) where (0 <= i < 96, 0 <= j < 48) {
          %here = sure.read T[i, j] : f32
          %next = sure.read T[i + 1, j] : f32
          %difference = arith.subf %next, %here : f32
          sure.yield %difference : f32
        }
      }
    }
  }
  func.return
}
