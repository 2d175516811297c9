; How Python starts a kernel. Python's own SIGINT handler only leaves a note for the interpreter, which is
; not running, so for the length of a call from the main thread ours goes in front of it.
; `struct sigaction` is opaque here, except that it starts with the handler.

@main_run = internal global { i32, i32 } zeroinitializer, align 64
@previous_action = internal global [256 x i8] zeroinitializer, align 16

; Run `kernel` and return its status.
define i32 @sure_rt1_launch(ptr %kernel, ptr %arguments, i32 %threads, i32 %on_main_thread) #0 {
entry:
  %own_run = alloca [64 x i8], align 64
  %action = alloca [256 x i8], align 16
  %on_main = icmp ne i32 %on_main_thread, 0
  %run = select i1 %on_main, ptr @main_run, ptr %own_run
  store volatile i32 0, ptr %run
  %threads_field = getelementptr i32, ptr %run, i64 1
  store i32 %threads, ptr %threads_field
  br i1 %on_main, label %inspect, label %unwatched
inspect:
  call i32 @sigaction(i32 2, ptr null, ptr %action)
  %handler = load ptr, ptr %action
  %handled = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)    ; neither SIG_DFL nor SIG_IGN
  %not_ours = icmp ne ptr %handler, @interrupt                 ; a child forked during a call inherits ours
  %install = and i1 %handled, %not_ours
  br i1 %install, label %watched, label %unwatched
watched:
  call void @llvm.memcpy.p0.p0.i64(ptr @previous_action, ptr %action, i64 256, i1 false)
  store ptr @interrupt, ptr %action
  call i32 @sigaction(i32 2, ptr %action, ptr null)
  call void %kernel(ptr %run, ptr %arguments)
  call i32 @sigaction(i32 2, ptr @previous_action, ptr null)
  br label %done
unwatched:
  call void %kernel(ptr %run, ptr %arguments)
  br label %done
done:
  %status = load volatile i32, ptr %run
  ret i32 %status
}

define internal void @interrupt(i32 %signal, ptr %information, ptr %context) #0 {
  %handler = load ptr, ptr @previous_action
  call void %handler(i32 %signal, ptr %information, ptr %context)
  store atomic i32 3, ptr @main_run seq_cst, align 4    ; Status.INTERRUPTED
  ret void
}

declare i32 @sigaction(i32, ptr, ptr)
