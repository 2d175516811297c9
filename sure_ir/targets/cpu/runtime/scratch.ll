; Scratch memory. A block of up to 64 MiB is rounded up to a power of two and shelved after use, so that
; the next call finds its pages mapped. The shelves hold at most 256 MiB. They need no lock, which makes
; them safe across a fork. A thread looks first at the place with its own number, and so tends to get
; back the block that is in its cache.

@sure_rt1_shelves = weak global [27 x [64 x ptr]] zeroinitializer
@sure_rt1_shelved_bytes = weak global i64 0

; A block of at least `bytes` that starts on a page, or null.
define weak ptr @sure_rt1_acquire(i64 %bytes, i64 %thread) #0 {
entry:
  %order = call i64 @order_of(i64 %bytes)
  %large = icmp ugt i64 %order, 26
  br i1 %large, label %allocate, label %search
search:
  %rounded = shl i64 1, %order
  br label %look
look:
  %step = phi i64 [0, %search], [%next_step, %next]
  %place = call ptr @shelf_place(i64 %order, i64 %thread, i64 %step)
  %seen = load atomic ptr, ptr %place monotonic, align 8
  %empty = icmp eq ptr %seen, null
  br i1 %empty, label %next, label %take
take:
  %block = atomicrmw xchg ptr %place, ptr null acquire
  %gone = icmp eq ptr %block, null
  br i1 %gone, label %next, label %reuse
reuse:
  atomicrmw sub ptr @sure_rt1_shelved_bytes, i64 %rounded monotonic
  ret ptr %block
next:
  %next_step = add i64 %step, 1
  %more = icmp ult i64 %next_step, 64
  br i1 %more, label %look, label %allocate
allocate:
  %size = phi i64 [%bytes, %entry], [%rounded, %next]
  %new = call ptr @allocate_pages(i64 %size)
  ret ptr %new
}

; Give back what `acquire(bytes)` returned, which may be null.
define weak void @sure_rt1_release(ptr %block, i64 %bytes, i64 %thread) #0 {
entry:
  %order = call i64 @order_of(i64 %bytes)
  %large = icmp ugt i64 %order, 26
  %nothing = icmp eq ptr %block, null
  %unwanted = or i1 %large, %nothing
  br i1 %unwanted, label %discard, label %reserve
reserve:
  %rounded = shl i64 1, %order
  %before = atomicrmw add ptr @sure_rt1_shelved_bytes, i64 %rounded monotonic
  %after = add i64 %before, %rounded
  %fits = icmp sle i64 %after, 268435456
  br i1 %fits, label %look, label %unreserve
look:
  %step = phi i64 [0, %reserve], [%next_step, %next]
  %place = call ptr @shelf_place(i64 %order, i64 %thread, i64 %step)
  %exchange = cmpxchg ptr %place, ptr null, ptr %block release monotonic
  %shelved = extractvalue { ptr, i1 } %exchange, 1
  br i1 %shelved, label %done, label %next
next:
  %next_step = add i64 %step, 1
  %more = icmp ult i64 %next_step, 64
  br i1 %more, label %look, label %unreserve
unreserve:
  atomicrmw sub ptr @sure_rt1_shelved_bytes, i64 %rounded monotonic
  br label %discard
discard:
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

; The least n, from 12 up, with bytes <= 2^n.
define internal i64 @order_of(i64 %bytes) alwaysinline #0 {
  %at_least_a_page = call i64 @llvm.umax.i64(i64 %bytes, i64 4096)
  %last = sub i64 %at_least_a_page, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 false)
  %order = sub i64 64, %zeros
  ret i64 %order
}

define internal ptr @shelf_place(i64 %order, i64 %thread, i64 %step) alwaysinline #0 {
  %sum = add i64 %thread, %step
  %position = and i64 %sum, 63
  %place = getelementptr [64 x ptr], ptr @sure_rt1_shelves, i64 %order, i64 %position
  ret ptr %place
}

; From 2 MiB up, ask for huge pages. A system without them refuses the advice, which does no harm.
define internal ptr @allocate_pages(i64 %bytes) #0 {
entry:
  %result = alloca ptr
  %huge = icmp uge i64 %bytes, 2097152
  %alignment = select i1 %huge, i64 2097152, i64 4096
  %error = call i32 @posix_memalign(ptr %result, i64 %alignment, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %refused, label %granted
refused:
  ret ptr null
granted:
  %block = load ptr, ptr %result
  br i1 %huge, label %advise, label %done
advise:
  call i32 @madvise(ptr %block, i64 %bytes, i32 14)    ; MADV_HUGEPAGE
  br label %done
done:
  ret ptr %block
}

declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
