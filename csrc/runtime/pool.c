/* The launching thread always works on its own launch, and the pool's threads help it.
 *
 * Blocks are handed out in rising order from one counter, so a block that waits for an earlier one
 * waits for one that is running. Each thread doubles its batch of blocks while batches are quick,
 * which keeps the counter cold for cheap blocks and Ctrl-C prompt for expensive ones. Helpers are
 * called only once a launch is expected, or seen, to outlast the cost of waking them. */
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_THREADS = 1024,
    WORTH_SHARING_CYCLES = 150000,
    WORTH_SHARING_NS = 50000,
    QUICK_BATCH_NS = 100000,
    SPIN_NS = 50000, /* before a thread with nothing to do sleeps */
    STOP_CHECK_NS = 20000000,
    SCRATCH_ALIGNMENT = 4096,
    MOST_IDLE_SCRATCH = 16 << 20,
};

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* ---- The processors that a thread may use ---- */

#ifdef __linux__
typedef cpu_set_t Affinity;

static int read_affinity(Affinity *affinity) {
    CPU_ZERO(affinity);
    bool is_known = sched_getaffinity(0, sizeof *affinity, affinity) == 0;
    return is_known ? CPU_COUNT(affinity) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static void adopt_affinity(Affinity *own, const Affinity *wanted) {
    if (!CPU_EQUAL(own, wanted) && sched_setaffinity(0, sizeof *wanted, wanted) == 0)
        *own = *wanted;
}
#else
typedef int Affinity;

static int read_affinity(Affinity *affinity) {
    return *affinity = (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static void adopt_affinity(Affinity *own, const Affinity *wanted) {
    *own = *wanted;
}
#endif

/* ---- The pool's state ---- */

typedef struct PoolJob {
    const CpuLaunch *launch;
    int64_t block_count;
    int thread_count;
    Affinity affinity;
    int vacancies; /* helpers still wanted */
    struct PoolJob *next;
    atomic_int helpers;
    _Alignas(64) _Atomic int64_t next_block;
} PoolJob;

/* `lock` guards all of this, and each listed job's `vacancies` and `next`. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted, helper_left;
    PoolJob *jobs;
    atomic_int postings;
    int thread_count;
    int chosen_thread_count; /* by the user, or 0 */
    pthread_key_t idle_scratch;
} pool;

static void reset_pool(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.job_posted, NULL);
    pthread_cond_init(&pool.helper_left, NULL);
    pool.jobs = NULL;
    pool.thread_count = 0;
}

static void set_up_pool(void) {
    const char *setting = getenv("TILEWRIGHT_NUM_THREADS");
    long chosen = setting ? strtol(setting, NULL, 10) : 0;
    pool.chosen_thread_count = (int)MINIMUM(MAXIMUM(chosen, 0), MOST_THREADS);
    pthread_key_create(&pool.idle_scratch, free);
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool); /* a child has none of the threads */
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
    return (Runner){job, scratch, MAXIMUM(batch, 1), now_ns()};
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
                          &cpu_support);
    int64_t started = runner->clock;
    runner->clock = now_ns();
    runner->batch = runner->clock - started < QUICK_BATCH_NS ? 2 * count : (count + 1) / 2;
    return true;
}

/* ---- Helpers ---- */

/* Waits a moment, awake, for `*word` to equal `value` or to differ from it. */
static void spin_until(atomic_int *word, bool equal, int value) {
    int64_t deadline = now_ns() + SPIN_NS;
    while ((atomic_load(word) == value) != equal && now_ns() < deadline)
        sched_yield();
}

static PoolJob *join_job(void) {
    pthread_mutex_lock(&pool.lock);
    for (;; pthread_cond_wait(&pool.job_posted, &pool.lock))
        for (PoolJob *job = pool.jobs; job; job = job->next)
            if (job->vacancies > 0 && atomic_load(&job->next_block) < job->block_count) {
                job->vacancies--;
                atomic_fetch_add(&job->helpers, 1);
                pthread_mutex_unlock(&pool.lock);
                return job;
            }
}

/* The job may be gone as soon as the count falls. */
static void leave_job(PoolJob *job) {
    if (atomic_fetch_sub(&job->helpers, 1) > 1)
        return;
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.helper_left);
    pthread_mutex_unlock(&pool.lock);
}

static void *help_for_ever(void *unused) {
    Affinity affinity;
    read_affinity(&affinity);
    for (;;) {
        PoolJob *job = join_job();
        int postings = atomic_load(&pool.postings);
        adopt_affinity(&affinity, &job->affinity);
        ThreadScratch *scratch = take_scratch(job->launch->kernel->scratch_bytes);
        if (scratch) {
            Runner runner = start_runner(job, scratch);
            while (run_batch(&runner)) {
            }
            return_scratch(scratch);
        }
        leave_job(job);
        spin_until(&pool.postings, false, postings);
    }
    return unused;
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
    pthread_t thread;
    while (pool.thread_count < count && pthread_create(&thread, NULL, help_for_ever, NULL) == 0) {
        pthread_detach(thread);
        pool.thread_count++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void call_helpers(PoolJob *job) {
    int available = read_affinity(&job->affinity);
    int64_t wanted = pool.chosen_thread_count ? pool.chosen_thread_count : available;
    wanted = MINIMUM(wanted, job->block_count - atomic_load(&job->next_block));
    if (wanted <= 1)
        return;
    job->thread_count = (int)wanted;
    job->vacancies = job->thread_count - 1;
    pthread_mutex_lock(&pool.lock);
    start_threads(job->vacancies);
    job->next = pool.jobs;
    pool.jobs = job;
    bool wants_all = job->vacancies >= pool.thread_count;
    pthread_mutex_unlock(&pool.lock);
    atomic_fetch_add(&pool.postings, 1);
    if (wants_all)
        pthread_cond_broadcast(&pool.job_posted);
    for (int helper = 1; !wants_all && helper < job->thread_count; helper++)
        pthread_cond_signal(&pool.job_posted);
}

static void dismiss_helpers(PoolJob *job) {
    spin_until(&job->helpers, true, 0);
    pthread_mutex_lock(&pool.lock);
    for (PoolJob **link = &pool.jobs; *link; link = &(*link)->next)
        if (*link == job) {
            *link = job->next;
            break;
        }
    while (atomic_load(&job->helpers) > 0)
        pthread_cond_wait(&pool.helper_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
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
    bool is_long = expected_cycles(launch) >= WORTH_SHARING_CYCLES;
    int64_t call_time = runner.clock + (is_long ? 0 : WORTH_SHARING_NS);
    int64_t check_time = runner.clock + STOP_CHECK_NS;
    PoolOutcome outcome = POOL_FINISHED;
    do {
        if (runner.clock >= call_time) {
            call_time = INT64_MAX;
            call_helpers(&job);
        }
        if (launch->interrupt.should_stop && runner.clock >= check_time) {
            if (is_interrupted(launch->interrupt)) {
                atomic_store(&job.next_block, job.block_count);
                outcome = POOL_STOPPED;
            }
            check_time = now_ns() + STOP_CHECK_NS;
        }
    } while (run_batch(&runner));
    if (job.thread_count > 1)
        dismiss_helpers(&job);
    return outcome;
}

static void require_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_pool);
}

int pool_thread_count(void) {
    Affinity affinity;
    require_pool();
    return pool.chosen_thread_count ? pool.chosen_thread_count : read_affinity(&affinity);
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
        kernel->entry(launch->slots, launch->grid, 0, block_count, scratch->bytes, &cpu_support);
    else
        outcome = lead_job(launch, scratch);
    return_scratch(scratch);
    return outcome;
}
