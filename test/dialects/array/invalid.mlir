// RUN: sure-opt %s --lower-to-hw --split-input-file --verify-diagnostics

// expected-error @+1 {{its extents, period, lead and cycles must be at least 1}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 0
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.constant 1 : si8 at 0 : si8
}

// -----

// expected-error @+1 {{a link reads 'x', which is no variable of type si8}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.link "x" direction [1] delay 1 at 0 : si8
}

// -----

// expected-error @+1 {{cell (0,) has a link from (-1,), which does not compute 'x'}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.link "x" direction [1] delay 1 at 0 : si8
  array.variable "x" = %0 cells [affine_set<(p, n) : (0 == 0)>] : si8
}

// -----

// expected-error @+1 {{before its operands are there}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.constant 1 : si8 at 0 : si8
  %1 = array.operator "mul"(%0, %0) latency 2 at 1 : (si8, si8) -> si16
}

// -----

// expected-error @+1 {{'add' cannot take 1 operands}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.constant 1 : si8 at 0 : si8
  %1 = array.operator "add"(%0) latency 0 at 0 : (si8) -> si8
}

// -----

// expected-error @+1 {{'add' takes integers, or floats of one type}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.constant 1 : si8 at 0 : si8
  %1 = array.operator "add"(%0, %0) latency 0 at 0 : (si8, si8) -> f32
}

// -----

// expected-error @+1 {{an integer in a cell is signed or unsigned}}
array.design @a_array axes ["p"] shape [2] skew [1] counters ["step"] extents [4] period 1
    point affine_map<(p, n) -> (p, n)> lead 2 cycles 9 {
  %0 = array.constant 1 : i8 at 0 : i8
}
