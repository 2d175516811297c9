// The proof builds a kernel, and leaves the stages as they were.
// RUN: sure-opt %examples/matmul.sure --dtype f32 --select-methods=target=trn2 > %t.before
// RUN: sure-opt -f mlir %t.before --verify-lowering > %t.after
// RUN: diff %t.before %t.after
// RUN: filecheck %s < %t.after
// CHECK: method tensor
// CHECK-NOT: tile.
