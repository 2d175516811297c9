; A pool of threads for parallel loops.
;
; Each worker has a mailbox, which holds one of:
;   0        no thread has been started
;   2        the thread is idle
;   job      a caller has offered this job
;   job + 1  the thread is working on it
; A caller offers its job to free workers and works on it too. Then it withdraws the offers that nobody
; took, so it never waits for a thread that is slow to wake. There is no lock on the pool as a whole:
; callers that come at the same time take different workers.
;
; Definitions are weak, so that the kernels of a C program share one pool.

%Job = type { ptr, ptr }                                      ; task, closure
%Worker = type { i64, i32, i32, [128 x i8], [112 x i8] }      ; mailbox, sleepers, number, mutex, condition
%Pool = type { i32, [252 x i8], [$MAX_THREADS x %Worker] }    ; process id, padding, workers

@sure_rt1_pool = weak global ptr null

; Call task(closure, number) on up to `threads` threads, and wait for them all. The caller is number 0.
define weak void @sure_rt1_fork_join(ptr %task, ptr %closure, i64 %threads) #0 {
entry:
  %job = alloca %Job, align 16
  %alone = icmp sle i64 %threads, 1
  br i1 %alone, label %serial, label %find_pool
find_pool:
  %pool = call ptr @current_pool()
  %no_pool = icmp eq ptr %pool, null
  br i1 %no_pool, label %serial, label %prepare
serial:
  call void %task(ptr %closure, i64 0)
  ret void
prepare:
  store ptr %task, ptr %job
  %closure_field = getelementptr %Job, ptr %job, i64 0, i32 1
  store ptr %closure, ptr %closure_field
  %offer = ptrtoint ptr %job to i64
  br label %recruit
recruit:
  %index = phi i64 [0, %prepare], [%number, %recruit]
  %team = phi i64 [1, %prepare], [%new_team, %recruit]
  %worker = getelementptr %Pool, ptr %pool, i64 0, i32 2, i64 %index
  %number = add i64 %index, 1
  %offered = call i1 @offer_job(ptr %worker, i64 %offer, i64 %number)
  %gained = zext i1 %offered to i64
  %new_team = add i64 %team, %gained
  %short = icmp slt i64 %new_team, %threads
  %more_workers = icmp slt i64 %number, $MAX_THREADS
  %go_on = and i1 %short, %more_workers
  br i1 %go_on, label %recruit, label %work
work:
  call void %task(ptr %closure, i64 0)
  %taken = or i64 %offer, 1
  br label %dismiss
dismiss:
  %visit = phi i64 [0, %work], [%next_visit, %dismiss]
  %member = getelementptr %Pool, ptr %pool, i64 0, i32 2, i64 %visit
  %withdrawn = cmpxchg ptr %member, i64 %offer, i64 2 seq_cst seq_cst
  call void @wait_while(ptr %member, i64 %taken)
  %next_visit = add i64 %visit, 1
  %more_members = icmp slt i64 %next_visit, %number
  br i1 %more_members, label %dismiss, label %done
done:
  ret void
}

; This process's pool, or null without memory. Threads do not survive a fork, so a child makes its own.
define internal ptr @current_pool() #0 {
entry:
  %process = call i32 @getpid()
  %pool = load atomic ptr, ptr @sure_rt1_pool acquire, align 8
  %absent = icmp eq ptr %pool, null
  br i1 %absent, label %create, label %check_owner
check_owner:
  %owner = load i32, ptr %pool
  %ours = icmp eq i32 %owner, %process
  br i1 %ours, label %found, label %create
found:
  ret ptr %pool
create:
  %end = getelementptr %Pool, ptr null, i64 1
  %size = ptrtoint ptr %end to i64
  %new = call ptr @calloc(i64 1, i64 %size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %created, label %publish
publish:
  store i32 %process, ptr %new
  %exchange = cmpxchg ptr @sure_rt1_pool, ptr %pool, ptr %new seq_cst seq_cst
  %won = extractvalue { ptr, i1 } %exchange, 1
  br i1 %won, label %created, label %lost
created:
  ret ptr %new
lost:
  call void @free(ptr %new)
  %winner = extractvalue { ptr, i1 } %exchange, 0
  ret ptr %winner
}

; Offer a job to one worker, starting its thread if need be. False if the worker is busy with another job.
define internal i1 @offer_job(ptr %worker, i64 %offer, i64 %number) #0 {
entry:
  %to_idle = cmpxchg ptr %worker, i64 2, i64 %offer seq_cst seq_cst
  %was_idle = extractvalue { i64, i1 } %to_idle, 1
  br i1 %was_idle, label %notify, label %claim
notify:
  call void @wake(ptr %worker)
  ret i1 true
claim:
  %to_absent = cmpxchg ptr %worker, i64 0, i64 %offer seq_cst seq_cst
  %was_absent = extractvalue { i64, i1 } %to_absent, 1
  br i1 %was_absent, label %start, label %busy
start:
  call void @start_worker(ptr %worker, i64 %number)
  ret i1 true
busy:
  ret i1 false
}

; If the system refuses another thread, the job's other threads do the work.
define internal void @start_worker(ptr %worker, i64 %number) #0 {
entry:
  %attributes = alloca [128 x i8], align 16
  %thread = alloca ptr
  %number_field = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %narrow_number = trunc i64 %number to i32
  store i32 %narrow_number, ptr %number_field
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr @serve, ptr %worker)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %done, label %refused
refused:
  store atomic i64 0, ptr %worker seq_cst, align 8
  br label %done
done:
  ret void
}

; The life of a worker's thread.
define internal ptr @serve(ptr %worker) #0 {
entry:
  %number_field = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %narrow_number = load i32, ptr %number_field
  %number = zext i32 %narrow_number to i64
  br label %idle
idle:
  call void @wait_while(ptr %worker, i64 2)
  %offer = load atomic i64, ptr %worker seq_cst, align 8
  %withdrawn = icmp eq i64 %offer, 2
  br i1 %withdrawn, label %idle, label %accept
accept:
  %taken = or i64 %offer, 1
  %exchange = cmpxchg ptr %worker, i64 %offer, i64 %taken seq_cst seq_cst
  %accepted = extractvalue { i64, i1 } %exchange, 1
  br i1 %accepted, label %work, label %idle
work:
  %job = inttoptr i64 %offer to ptr
  %task = load ptr, ptr %job
  %closure_field = getelementptr %Job, ptr %job, i64 0, i32 1
  %closure = load ptr, ptr %closure_field
  call void %task(ptr %closure, i64 %number)
  store atomic i64 2, ptr %worker seq_cst, align 8
  call void @wake(ptr %worker)
  br label %idle
}

; Return once the mailbox no longer holds `value`. Spin for a fraction of a millisecond, then sleep.
define internal void @wait_while(ptr %worker, i64 %value) noinline #0 {
entry:
  br label %spin
spin:
  %spins = phi i32 [0, %entry], [%next_spins, %relax], [%next_spins, %carry_on], [%next_spins, %give_way]
  %seen = load atomic i64, ptr %worker acquire, align 8
  %same = icmp eq i64 %seen, %value
  br i1 %same, label %relax, label %done
relax:
  call void $RELAX
  %next_spins = add i32 %spins, 1
  %phase = urem i32 %next_spins, 128
  %round_over = icmp eq i32 %phase, 0
  br i1 %round_over, label %reconsider, label %spin
reconsider:
  %patient = icmp ult i32 %next_spins, 8192
  br i1 %patient, label %carry_on, label %lie_down
carry_on:
  ; An idle worker lets others have its core. A caller does not: it would be late for its own result.
  %is_idle = icmp eq i64 %value, 2
  br i1 %is_idle, label %give_way, label %spin
give_way:
  call i32 @sched_yield()
  br label %spin
lie_down:
  %sleepers = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i32 1 seq_cst
  br label %check
check:
  %now = load atomic i64, ptr %worker seq_cst, align 8
  %still = icmp eq i64 %now, %value
  br i1 %still, label %sleep, label %get_up
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check
get_up:
  atomicrmw sub ptr %sleepers, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %done
done:
  ret void
}

; Wake whoever sleeps on a mailbox that has just changed.
define internal void @wake(ptr %worker) noinline #0 {
entry:
  %sleepers = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %count = load atomic i32, ptr %sleepers seq_cst, align 4
  %nobody = icmp eq i32 %count, 0
  br i1 %nobody, label %done, label %signal
signal:
  ; Whoever has counted itself holds the mutex until it is really asleep.
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done
done:
  ret void
}

declare i32 @getpid()
declare i32 @sched_yield()
declare ptr @calloc(i64, i64)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
