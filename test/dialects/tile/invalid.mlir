// RUN: sure-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @below {{it must be inside a function with tile.target}}
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  // expected-error @below {{the element type must be one of}}
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf64>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  // expected-error @below {{trn2 has 128 partitions, but this buffer has 129}}
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 129x8xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x30000xf32>
  // expected-error @below {{take 240000 bytes of SBUF in each partition, but trn2 has 212984}}
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x30000xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn3"} {
  // The same fits the larger chip.
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x30000xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x30000xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<psum, 8x4096xf32>
  // expected-error @below {{take 9 banks of PSUM, but trn2 has 8}}
  %b = tile.alloc <{label = "b"}> : !tile.ref<psum, 8x8xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %c = tile.alloc <{label = "c"}> : !tile.ref<psum, 8x513xf32>
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x513xf32>
  %true = arith.constant true
  // expected-error @below {{on trn2 moving has at most 512 elements in a partition, not 513}}
  tile.matmul %c, %a, %b, %true
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn3"} {
  // trn3 lets a matmul write several banks.
  %c = tile.alloc <{label = "c"}> : !tile.ref<psum, 8x513xf32>
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x513xf32>
  %true = arith.constant true
  tile.matmul %c, %a, %b, %true
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %true = arith.constant true
  // expected-error @below {{dst must be in psum, not in sbuf}}
  tile.matmul %a, %a, %a, %true
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %c = tile.alloc <{label = "c"}> : !tile.ref<psum, 8x8xf32>
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x8xbf16>
  %true = arith.constant true
  // expected-error @below {{it cannot multiply f32 by bf16}}
  tile.matmul %c, %a, %b, %true
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %c = tile.alloc <{label = "c"}> : !tile.ref<psum, 8x8xf32>
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x129xf32>
  %true = arith.constant true
  // expected-error @below {{stationary has at most 128 elements}}
  tile.matmul %c, %a, %a, %true
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<hbm, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<psum, 8x8xf32>
  // expected-error @below {{src must be in hbm or sbuf, not in psum}}
  tile.dma %a, %b
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<hbm, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x9xf32>
  // expected-error @below {{dst has 64 elements, but src has 72}}
  tile.dma %a, %b
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<hbm, 4x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 4x8xf32>
  // expected-error @below {{dst must have the transposed shape}}
  tile.dma_transpose %b, %a
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<hbm, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{only DMA reaches hbm}}
  tile.copy %b, %a
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<psum, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{only one input can be in psum}}
  tile.binary %b, %a, %a <{op = "add"}>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{'divide' is not one of}}
  tile.binary %a, %a, %a <{op = "divide"}>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x1xbf16>
  // expected-error @below {{expected f32 or !tile.ref<sbuf, 8x1xf32>}}
  tile.scalar %a, %a, %b <{op0 = "add"}>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x2x2xf32>
  %b = tile.alloc <{label = "b"}> : !tile.ref<sbuf, 8x2xf32>
  // expected-error @below {{it reduces the last free axes}}
  tile.reduce %b, %a <{op = "add", axis = array<i64: 1>}>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{the predicate must be ui8}}
  tile.copy_where %a, %a, %a
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  // expected-error @below {{positions 4 to 11 leave an axis of 8}}
  %v = tile.slice %a, %c4, %c0, %c8, %c8 <{steps = array<i64: 1, 1>}> : !tile.ref<sbuf, 8x8xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 16x8xf32>
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %v = tile.slice %a, %c4, %c0, %c8, %c8 <{steps = array<i64: 1, 1>}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{8 partitions cannot start at partition 4}}
  tile.copy %v, %v
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  // expected-error @below {{the partition stride must be 8}}
  %v = tile.pattern %a, %c0, %c8, %c8 <{strides = array<i64: 0, 1>}> : !tile.ref<sbuf, 8x8xf32>
  func.return
}

// -----

func.func @f() attributes {tile.target = "trn2"} {
  %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 8x8xf32>
  // expected-error @below {{the cores share only HBM}}
  tile.barrier %a
  func.return
}
