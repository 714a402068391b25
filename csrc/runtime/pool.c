/* The launching thread always works on its own launch, and the pool's threads help it.
 *
 * Blocks are handed out in rising order from one counter, so a block that waits for an earlier one
 * waits for one that is running. Each thread doubles its batch of blocks while batches are quick,
 * which keeps the counter cold for cheap blocks and Ctrl-C prompt for expensive ones.
 *
 * Each helper has a mailbox, which it watches for a while after a job before it sleeps. So in a run
 * of small launches, such as a model's decoding step, sharing one takes no lock and no system call.
 * A lone launch calls helpers only if it is expected, or seen, to outlast the cost of waking them.
 */
#include "runtime/pool.h"

#include "runtime/system.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_THREADS = 1024,
    WORTH_SHARING_CYCLES = 150000,
    WORTH_SHARING_NS = 50000,
    QUICK_BATCH_NS = 100000,
    SPIN_NS = 500000,         /* before a thread with nothing to do sleeps */
    BUSY_SPIN_NS = 10000,     /* of those, before it offers its processor to other threads */
    AFFINITY_AGE_NS = 200000, /* for which a reading of the affinity mask is reused */
    STOP_CHECK_NS = 20000000,
    SCRATCH_ALIGNMENT = 4096,
    MOST_IDLE_SCRATCH = 16 << 20,
    STACK_BYTES = 8 << 20, /* as a main thread has; macOS and musl would give a helper far less */
    LONGEST_CACHE_LINE = 128,
};

/* ---- The pool's state ---- */

typedef struct {
    const CpuLaunch *launch;
    int64_t block_count;
    int thread_count, helper_count; /* wanted in all, and offered the job so far */
    const Affinity *affinity;
    _Alignas(LONGEST_CACHE_LINE) _Atomic int64_t next_block;
} PoolJob;

/* A mailbox holds 0, or the address of a job that is on offer, or that address plus TAKEN. */
enum { TAKEN = 1 };

typedef struct {
    _Alignas(LONGEST_CACHE_LINE) _Atomic uintptr_t mailbox;
    atomic_int sleepers; /* that wait for it to change: the helper, or a launching thread */
    pthread_cond_t changed;
} Helper;

static struct {
    pthread_mutex_t lock; /* for sleeping, and for starting threads */
    atomic_int thread_count;
    int chosen_thread_count; /* by the user, or 0 */
    int processor_limit;
    CpuSupport support;
    pthread_key_t idle_scratch;
    Helper helpers[MOST_THREADS];
} pool;

/* What a launching thread remembers between launches. */
static _Thread_local struct {
    Affinity affinity;
    int processors;
    int64_t affinity_read_at;
    int64_t finished_at, busy_ns; /* of its latest run of launches, which follow closely */
} caller;

static void reset_pool(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pool.thread_count = 0;
}

static void set_up_pool(void) {
    const char *setting = getenv("TILEWRIGHT_NUM_THREADS");
    long chosen = setting ? strtol(setting, NULL, 10) : 0;
    long limit = system_processor_limit(""), l2_bytes = system_l2_bytes("");
    pool.chosen_thread_count = (int)MINIMUM(MAXIMUM(chosen, 0), MOST_THREADS);
    pool.processor_limit = limit ? (int)MINIMUM(limit, MOST_THREADS) : MOST_THREADS;
    pool.support = cpu_support;
    pool.support.l2_bytes = l2_bytes > 0 ? l2_bytes : cpu_support.l2_bytes;
    pthread_key_create(&pool.idle_scratch, free);
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool); /* a child has none of the threads */
}

static int count_threads(int processors) {
    return pool.chosen_thread_count ? pool.chosen_thread_count
                                    : MINIMUM(processors, pool.processor_limit);
}

/* ---- Scratch: each thread keeps one allocation between launches ---- */

typedef struct {
    size_t capacity;
    _Alignas(64) char bytes[];
} ThreadScratch;

/* The thread gives up its claim meanwhile, as a signal handler may launch between two blocks. */
static ThreadScratch *take_scratch(size_t bytes) {
    ThreadScratch *scratch = pthread_getspecific(pool.idle_scratch);
    pthread_setspecific(pool.idle_scratch, NULL);
    if (scratch && scratch->capacity >= bytes)
        return scratch;
    free(scratch);
    void *memory;
    if (posix_memalign(&memory, SCRATCH_ALIGNMENT, sizeof(ThreadScratch) + bytes) != 0)
        return NULL;
    scratch = memory;
    scratch->capacity = bytes;
    return scratch;
}

static void return_scratch(ThreadScratch *scratch) {
    if (scratch->capacity > MOST_IDLE_SCRATCH || pthread_getspecific(pool.idle_scratch) ||
        pthread_setspecific(pool.idle_scratch, scratch) != 0)
        free(scratch);
}

/* ---- Running blocks ---- */

typedef struct {
    PoolJob *job;
    ThreadScratch *scratch;
    int64_t batch, clock;
} Runner;

static Runner start_runner(PoolJob *job, ThreadScratch *scratch) {
    int64_t batch = CPU_OPEN_ENDED_COST / MAXIMUM(job->launch->kernel->block_cost, 1);
    return (Runner){job, scratch, MAXIMUM(batch, 1), system_nanoseconds()};
}

/* Returns false if no blocks were left. Batches shrink near the end, so threads finish together. */
static bool run_batch(Runner *runner) {
    PoolJob *job = runner->job;
    int64_t first = atomic_load(&job->next_block), count;
    do {
        if (first >= job->block_count)
            return false;
        int64_t share = (job->block_count - first) / (2 * job->thread_count);
        count = MINIMUM(runner->batch, MAXIMUM(share, 1));
    } while (!atomic_compare_exchange_weak(&job->next_block, &first, first + count));

    const CpuLaunch *launch = job->launch;
    launch->kernel->entry(launch->slots, launch->grid, first, first + count, runner->scratch->bytes,
                          &pool.support);
    int64_t started = runner->clock;
    runner->clock = system_nanoseconds();
    runner->batch = runner->clock - started < QUICK_BATCH_NS ? 2 * count : (count + 1) / 2;
    return true;
}

/* ---- Helpers ---- */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_for_change(Helper *helper, uintptr_t old) {
    for (int64_t start = system_nanoseconds(), waited = 0; waited < SPIN_NS;
         waited = system_nanoseconds() - start) {
        if (atomic_load(&helper->mailbox) != old)
            return;
        if (waited < BUSY_SPIN_NS)
            relax();
        else
            sched_yield();
    }
    pthread_mutex_lock(&pool.lock);
    atomic_fetch_add(&helper->sleepers, 1);
    if (atomic_load(&helper->mailbox) == old)
        pthread_cond_wait(&helper->changed, &pool.lock);
    atomic_fetch_sub(&helper->sleepers, 1);
    pthread_mutex_unlock(&pool.lock);
}

static bool change_mailbox(Helper *helper, uintptr_t from, uintptr_t to) {
    return atomic_compare_exchange_strong(&helper->mailbox, &from, to);
}

static void wake_sleepers(Helper *helper) {
    if (atomic_load(&helper->sleepers) == 0)
        return;
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock); /* now a thread that was about to sleep has done so */
    pthread_cond_broadcast(&helper->changed);
}

static void help_with(PoolJob *job) {
    ThreadScratch *scratch = take_scratch(job->launch->kernel->scratch_bytes);
    if (!scratch)
        return;
    Runner runner = start_runner(job, scratch);
    while (run_batch(&runner)) {
    }
    return_scratch(scratch);
}

static void *help_for_ever(void *data) {
    Helper *helper = data;
    Affinity affinity = {0};
    system_read_affinity(&affinity);
    for (;;) {
        wait_for_change(helper, 0);
        uintptr_t offer = atomic_load(&helper->mailbox);
        if (!offer || !change_mailbox(helper, offer, offer + TAKEN))
            continue;
        system_adopt_affinity(&affinity, ((PoolJob *)offer)->affinity);
        help_with((PoolJob *)offer);
        atomic_store(&helper->mailbox, 0); /* the job may be gone from here on */
        wake_sleepers(helper);
    }
    return NULL;
}

static bool start_helper(Helper *helper) {
    helper->mailbox = 0;
    helper->sleepers = 0;
    pthread_cond_init(&helper->changed, NULL);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    bool has_started = pthread_create(&thread, &attributes, help_for_ever, helper) == 0;
    pthread_attr_destroy(&attributes);
    return has_started;
}

/* If the system refuses a thread, launches manage with fewer. Signals are for the host's threads.
 */
static void start_threads(int count) {
    if (pool.thread_count >= count)
        return;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&pool.lock);
    while (pool.thread_count < count && start_helper(&pool.helpers[pool.thread_count]))
        pool.thread_count++;
    pthread_mutex_unlock(&pool.lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Helpers that are busy with another thread's launch are asked again after each batch. */
static void offer_job(PoolJob *job) {
    for (int i = 0; job->helper_count + 1 < job->thread_count && i < pool.thread_count; i++)
        if (change_mailbox(&pool.helpers[i], 0, (uintptr_t)job)) {
            job->helper_count++;
            wake_sleepers(&pool.helpers[i]);
        }
}

static void plan_sharing(PoolJob *job, int64_t now) {
    if (!caller.processors || now - caller.affinity_read_at > AFFINITY_AGE_NS) {
        caller.processors = system_read_affinity(&caller.affinity);
        caller.affinity_read_at = now;
    }
    int64_t blocks_left = job->block_count - atomic_load(&job->next_block);
    job->affinity = &caller.affinity;
    job->thread_count = (int)MAXIMUM(MINIMUM(count_threads(caller.processors), blocks_left), 1);
    start_threads(job->thread_count - 1);
}

/* Withdraws the offers that are still open, and waits for the helpers that took theirs. */
static void dismiss_helpers(PoolJob *job) {
    uintptr_t offer = (uintptr_t)job;
    for (int i = 0; i < pool.thread_count; i++)
        if (atomic_load(&pool.helpers[i].mailbox) == offer)
            change_mailbox(&pool.helpers[i], offer, 0);
    for (int i = 0; i < pool.thread_count; i++)
        while (atomic_load(&pool.helpers[i].mailbox) == offer + TAKEN)
            wait_for_change(&pool.helpers[i], offer + TAKEN);
}

/* ---- The launching thread ---- */

/* Saturates: a grid that large never finishes anyway. */
static int64_t count_blocks(const CpuLaunch *launch) {
    int64_t count;
    int64_t plane = (int64_t)launch->grid[0] * launch->grid[1];
    return __builtin_mul_overflow(plane, launch->grid[2], &count) ? INT64_MAX : count;
}

static double expected_cycles(const CpuLaunch *launch) {
    return (double)count_blocks(launch) * (double)MAXIMUM(launch->kernel->block_cost, 1);
}

bool pool_launch_is_brief(const CpuLaunch *launch) {
    return expected_cycles(launch) < CPU_OPEN_ENDED_COST;
}

static PoolOutcome lead_job(const CpuLaunch *launch, ThreadScratch *scratch) {
    PoolJob job = {.launch = launch, .block_count = count_blocks(launch), .thread_count = 1};
    Runner runner = start_runner(&job, scratch);
    int64_t start = runner.clock;
    caller.busy_ns = start - caller.finished_at < SPIN_NS / 2 ? caller.busy_ns : 0;
    bool is_long = expected_cycles(launch) >= WORTH_SHARING_CYCLES;
    int64_t call_time = start + (is_long ? 0 : WORTH_SHARING_NS - caller.busy_ns);
    int64_t check_time = runner.clock + STOP_CHECK_NS;
    PoolOutcome outcome = POOL_FINISHED;
    do {
        if (runner.clock >= call_time) {
            call_time = INT64_MAX;
            plan_sharing(&job, runner.clock);
        }
        offer_job(&job);
        if (launch->interrupt.should_stop && runner.clock >= check_time) {
            if (is_interrupted(launch->interrupt)) {
                atomic_store(&job.next_block, job.block_count);
                outcome = POOL_STOPPED;
            }
            check_time = system_nanoseconds() + STOP_CHECK_NS;
        }
    } while (run_batch(&runner));
    if (job.helper_count > 0)
        dismiss_helpers(&job);
    caller.finished_at = system_nanoseconds();
    caller.busy_ns += caller.finished_at - start;
    return outcome;
}

static void require_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_pool);
}

int pool_thread_count(void) {
    Affinity affinity;
    require_pool();
    return count_threads(system_read_affinity(&affinity));
}

PoolOutcome pool_run(const CpuLaunch *launch) {
    require_pool();
    const CpuKernel *kernel = launch->kernel;
    int64_t block_count = count_blocks(launch);
    if (block_count == 0)
        return POOL_FINISHED;
    ThreadScratch *scratch = take_scratch(kernel->scratch_bytes);
    if (!scratch)
        return POOL_OUT_OF_MEMORY;
    PoolOutcome outcome = POOL_FINISHED;
    if (block_count == 1 || pool_launch_is_brief(launch))
        kernel->entry(launch->slots, launch->grid, 0, block_count, scratch->bytes, &pool.support);
    else
        outcome = lead_job(launch, scratch);
    return_scratch(scratch);
    return outcome;
}
