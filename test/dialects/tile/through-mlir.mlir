// REQUIRES: mlir-opt
// RUN: sure-opt %examples/conv3d.sure --lower-to-tiles --print-op-generic \
// RUN:   | %mlir-opt --allow-unregistered-dialect --mlir-print-op-generic --mlir-print-local-scope \
// RUN:   | sure-opt -t nki | filecheck %s

// CHECK: def conv3d(X, Filters, Bias):
// CHECK: nisa.nc_matmul(
