builtin.module {
  func.func @matmul(%A: !tile.ref<hbm, 2x4xf32>, %B: !tile.ref<hbm, 4x3xf32>) -> !tile.ref<hbm, 2x3xf32> attributes {tile.target = "trn2", tile.inputs = ["A", "B"]} {
    %core = tile.core : index
    %cores = tile.cores : index
    %C = tile.alloc <{label = "C"}> : !tile.ref<hbm, 2x3xf32>
    tile.stage <{summary = "C[i, j] for 0 <= i < 2, 0 <= j < 3: a sum over k on the tensor engine"}> {
      %0 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%core)
      %1 = arith.constant 2 : index
      %2 = affine.apply affine_map<(d0) -> ((d0 * 2))> (%cores)
      scf.for %i0 = %0 to %1 step %2 {
        %A_stationary = tile.alloc <{label = "A_stationary"}> : !tile.ref<sbuf, 4x1x2xf32>
        %3 = arith.constant 0 : index
        %4 = arith.constant 3 : index
        scf.for %j0 = %3 to %4 step %4 {
          %B_moving = tile.alloc <{label = "B_moving"}> : !tile.ref<sbuf, 4x1x3xf32>
          %5 = affine.apply affine_map<(d0) -> ((d0 + 2))> (%i0)
          scf.for %i1 = %i0 to %5 step %1 {
            %C_block = tile.alloc <{label = "C_block"}> : !tile.ref<sbuf, 2x3xf32>
            %C_sum = tile.alloc <{label = "C_sum"}> : !tile.ref<psum, 2x3xf32>
            %6 = arith.constant 4 : index
            %7 = tile.slice %A_stationary, %3, %3, %3, %6, %1 <{steps = array<i64: 1, 0, 1>}> : !tile.ref<sbuf, 4x2xf32>
            %8 = affine.apply affine_map<(d0) -> ((d0 * 4))> (%i0)
            %9 = tile.pattern %A, %8, %6, %1 <{strides = array<i64: 1, 4>}> : !tile.ref<hbm, 4x2xf32>
            tile.dma %7, %9
            %10 = tile.slice %B_moving, %3, %3, %3, %6, %4 <{steps = array<i64: 1, 0, 1>}> : !tile.ref<sbuf, 4x3xf32>
            %11 = tile.slice %B, %3, %j0, %6, %4 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 4x3xf32>
            tile.dma %10, %11
            %12 = affine.apply affine_map<(d0, d1) -> ((d1 + (d0 * -1)))> (%i0, %i1)
            %13 = tile.slice %A_stationary, %3, %3, %12, %6, %1 <{steps = array<i64: 1, 0, 1>}> : !tile.ref<sbuf, 4x2xf32>
            %14 = tile.slice %B_moving, %3, %3, %3, %6, %4 <{steps = array<i64: 1, 0, 1>}> : !tile.ref<sbuf, 4x3xf32>
            %15 = arith.constant false
            tile.matmul %C_sum, %13, %14, %15
            %16 = arith.constant 1.000000e+00 : f32
            tile.activation %C_block, %C_sum, %16 <{op = "copy"}>
            %17 = tile.slice %C, %i1, %j0, %1, %4 <{steps = array<i64: 1, 1>}> : !tile.ref<hbm, 2x3xf32>
            tile.dma %17, %C_block
          }
        }
      }
    }
    func.return %C : !tile.ref<hbm, 2x3xf32>
  }
}
