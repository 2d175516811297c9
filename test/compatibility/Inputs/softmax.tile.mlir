builtin.module {
  func.func @softmax(%X: !tile.ref<hbm, 2x3xf32>) -> !tile.ref<hbm, 2x3xf32> attributes {tile.target = "trn2", tile.inputs = ["X"]} {
    %core = tile.core : index
    %cores = tile.cores : index
    %Y = tile.alloc <{label = "Y"}> : !tile.ref<hbm, 2x3xf32>
    %peak = tile.alloc <{label = "peak"}> : !tile.ref<hbm, 2xf32>
    %e = tile.alloc <{label = "e"}> : !tile.ref<hbm, 2x3xf32>
    %sum = tile.alloc <{label = "sum"}> : !tile.ref<hbm, 2xf32>
    tile.stage <{summary = "peak[i] for 0 <= i < 2"}> {
      %0 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%core)
      %1 = arith.constant 2 : index
      %2 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%cores)
      scf.for %i0 = %0 to %1 step %2 {
        %peak_tile = tile.alloc <{label = "peak_tile"}> : !tile.ref<sbuf, 2x1xf32>
        %3 = arith.constant 0xff800000 : f32
        tile.fill %peak_tile, %3
        %4 = arith.constant 0 : index
        %5 = arith.constant 3 : index
        scf.for %j0 = %4 to %5 step %5 {
          %X_tile = tile.alloc <{label = "X_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %6 = tile.slice %X, %i0, %j0, %1, %5 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %X_tile, %6
          %part = tile.alloc <{label = "part"}> : !tile.ref<sbuf, 2x1xf32>
          tile.reduce %part, %X_tile <{op = "maximum", axis = array<i64: 1>}>
          tile.binary %peak_tile, %peak_tile, %part <{op = "maximum"}>
        }
        %7 = tile.slice %peak, %i0, %1 <{steps = array<i64: 1>}> : !tile.ref<hbm, 2xf32>
        tile.dma %7, %peak_tile
      }
    }
    tile.barrier %peak
    tile.stage <{summary = "e[i, j] for 0 <= i < 2, 0 <= j < 3"}> {
      %8 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%core)
      %9 = arith.constant 2 : index
      %10 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%cores)
      scf.for %i0_1 = %8 to %9 step %10 {
        %peak_tile_1 = tile.alloc <{label = "peak_tile"}> : !tile.ref<sbuf, 2x1xf32>
        %11 = tile.slice %peak, %i0_1, %9 <{steps = array<i64: 1>}> : !tile.ref<hbm, 2xf32>
        tile.dma %peak_tile_1, %11
        %12 = arith.constant 0 : index
        %13 = arith.constant 3 : index
        scf.for %j0_1 = %12 to %13 step %13 {
          %e_tile = tile.alloc <{label = "e_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %product = tile.alloc <{label = "product"}> : !tile.ref<sbuf, 2x1xf32>
          %14 = arith.constant -1.000000e+00 : f32
          tile.scalar %product, %peak_tile_1, %14 <{op0 = "multiply"}>
          %X_tile_1 = tile.alloc <{label = "X_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %15 = tile.slice %X, %i0_1, %j0_1, %9, %13 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %X_tile_1, %15
          %16 = arith.constant 1.000000e+00 : f32
          tile.activation %e_tile, %X_tile_1, %16, %product <{op = "exp"}>
          %17 = tile.slice %e, %i0_1, %j0_1, %9, %13 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %17, %e_tile
        }
      }
    }
    tile.barrier %e
    tile.stage <{summary = "sum[i] for 0 <= i < 2"}> {
      %18 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%core)
      %19 = arith.constant 2 : index
      %20 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%cores)
      scf.for %i0_2 = %18 to %19 step %20 {
        %sum_tile = tile.alloc <{label = "sum_tile"}> : !tile.ref<sbuf, 2x1xf32>
        %21 = arith.constant 0.000000e+00 : f32
        tile.fill %sum_tile, %21
        %22 = arith.constant 0 : index
        %23 = arith.constant 3 : index
        scf.for %j0_2 = %22 to %23 step %23 {
          %e_tile_1 = tile.alloc <{label = "e_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %24 = tile.slice %e, %i0_2, %j0_2, %19, %23 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %e_tile_1, %24
          %part_1 = tile.alloc <{label = "part"}> : !tile.ref<sbuf, 2x1xf32>
          tile.reduce %part_1, %e_tile_1 <{op = "add", axis = array<i64: 1>}>
          tile.binary %sum_tile, %sum_tile, %part_1 <{op = "add"}>
        }
        %25 = tile.slice %sum, %i0_2, %19 <{steps = array<i64: 1>}> : !tile.ref<hbm, 2xf32>
        tile.dma %25, %sum_tile
      }
    }
    tile.barrier %sum
    tile.stage <{summary = "Y[i, j] for 0 <= i < 2, 0 <= j < 3"}> {
      %26 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%core)
      %27 = arith.constant 2 : index
      %28 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%cores)
      scf.for %i0_3 = %26 to %27 step %28 {
        %reciprocal_tile = tile.alloc <{label = "reciprocal_tile"}> : !tile.ref<sbuf, 2x1xf32>
        %sum_tile_1 = tile.alloc <{label = "sum_tile"}> : !tile.ref<sbuf, 2x1xf32>
        %29 = tile.slice %sum, %i0_3, %27 <{steps = array<i64: 1>}> : !tile.ref<hbm, 2xf32>
        tile.dma %sum_tile_1, %29
        tile.reciprocal %reciprocal_tile, %sum_tile_1
        %30 = arith.constant 0 : index
        %31 = arith.constant 3 : index
        scf.for %j0_3 = %30 to %31 step %31 {
          %Y_tile = tile.alloc <{label = "Y_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %e_tile_2 = tile.alloc <{label = "e_tile"}> : !tile.ref<sbuf, 2x3xf32>
          %32 = tile.slice %e, %i0_3, %j0_3, %27, %31 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %e_tile_2, %32
          tile.scalar %Y_tile, %e_tile_2, %reciprocal_tile <{op0 = "multiply"}>
          %33 = tile.slice %Y, %i0_3, %j0_3, %27, %31 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
          tile.dma %33, %Y_tile
        }
      }
    }
    func.return %Y : !tile.ref<hbm, 2x3xf32>
  }
}
