// RUN: sure-opt %s --split-input-file --verify-diagnostics

func.func @f() -> i32 {
  // expected-error @below {{'%missing' is not defined}}
  func.return %missing : i32
}

// -----

func.func @f(%a: f32) {
  // expected-error @below {{'arith.addi' is invalid}}
  %0 = "arith.addi"(%a, %a) : (f32, f32) -> f32
  func.return
}

// -----

// expected-error @below {{xDSL does not know the syntax of 'mine.op'}}
// expected-note @below {{--mlir-print-op-generic}}
mine.op

// -----

// expected-error @below {{expected an operation, not 'N'}}
// expected-note @below {{give -f sure}}
N = 4;

// -----

// expected-error @+1 {{unexpected character}}
"mine.op"() {a = §} : () -> ()

// -----

// expected-error-re @+1 {{cannot read this: {{.*}}out of range}}
"mine.op"() {a = 300 : i8} : () -> ()

// -----

// An op that brings a location of its own is blamed there.
// expected-error @unknown {{'arith.addi' is invalid}}
%0 = "arith.addi"() : () -> i32 loc(#place)
#inner = loc("model.py":3:4 to :9)
#place = loc(fused<"why">["layer"(#inner)])

// -----

func.func @early(%x: f32) -> f32 {
  // expected-error @+1 {{'arith.negf' uses the result of 'arith.addf' before it is computed}}
  %0 = arith.negf %1 : f32
  %1 = arith.addf %x, %x : f32
  return %0 : f32
}
