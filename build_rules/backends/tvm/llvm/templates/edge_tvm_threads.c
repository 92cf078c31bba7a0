/* The threads that run the kernels' parallel loops. Copied here by doit-edge: do not edit.
 *
 * A loop is cut into several tasks for each thread, and a thread takes the next one as soon as it is free. So on a chip
 * with big and little cores the big ones take more, and do not wait for the little ones to finish an equal share.
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "edge.h"

#define TASKS_PER_THREAD 8
#define POLLS_BEFORE_SLEEP 512 /* Enough to bridge the gap between two layers. */

/* Source: TVMParallelGroupEnv and FTVMParallelLambda in TVM's include/tvm/runtime/c_backend_api.h. */
typedef struct {
    void *sync_handle;
    int32_t task_count;
} Group;
typedef int (*Task)(int index, Group *group, void *closure);

/* The running loop. It cannot change until all its tasks end, so a thread that has claimed a task may read it. */
static struct {
    Task task;
    void *closure;
    Group group;
} loop;
static atomic_int unclaimed, unfinished, failures, sleepers;

static pthread_once_t started = PTHREAD_ONCE_INIT;
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static int workers;

/* Claims and runs one task. Returns 0 if none was left. */
static int run_a_task(void)
{
    int left = atomic_load(&unclaimed);
    while (left > 0) {
        if (atomic_compare_exchange_weak(&unclaimed, &left, left - 1)) {
            atomic_fetch_or(&failures, loop.task(loop.group.task_count - left, &loop.group, loop.closure));
            atomic_fetch_sub(&unfinished, 1);
            return 1;
        }
    }
    return 0;
}

static void *worker(void *unused)
{
    for (int polls = 0;; ++polls) {
        if (run_a_task()) {
            polls = 0;
        } else if (polls < POLLS_BEFORE_SLEEP) {
            sched_yield();
        } else {
            pthread_mutex_lock(&sleep_lock);
            atomic_fetch_add(&sleepers, 1);
            while (atomic_load(&unclaimed) == 0) {
                pthread_cond_wait(&work_arrived, &sleep_lock);
            }
            atomic_fetch_sub(&sleepers, 1);
            pthread_mutex_unlock(&sleep_lock);
            polls = 0;
        }
    }
    return unused;
}

/* A forked child has none of its parent's threads. */
static void forget_workers(void)
{
    workers = 0;
}

static void start_workers(void)
{
    sigset_t all, before; /* The app's signals stay with the app's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (const int wanted = edge_threads() - 1; workers < wanted; ++workers) {
        pthread_t thread;
        const int error = pthread_create(&thread, NULL, worker, NULL);
        if (error != 0) {
            fprintf(stderr, "running on %d of %d threads: %s\n", workers + 1, wanted + 1, strerror(error));
            break;
        }
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_atfork(NULL, NULL, forget_workers);
}

static int launch(Task task, void *closure, int unused_task_count)
{
    (void)unused_task_count;
    pthread_once(&started, start_workers);
    /* The workers may be busy with a model that another thread of the app is running. */
    if (workers == 0 || pthread_mutex_trylock(&in_use) != 0) {
        Group alone = {NULL, 1};
        return task(0, &alone, closure);
    }

    loop.task = task;
    loop.closure = closure;
    loop.group.task_count = (workers + 1) * TASKS_PER_THREAD;
    atomic_store(&failures, 0);
    atomic_store(&unfinished, loop.group.task_count);
    atomic_store(&unclaimed, loop.group.task_count);
    if (atomic_load(&sleepers) > 0) {
        pthread_mutex_lock(&sleep_lock);
        pthread_cond_broadcast(&work_arrived);
        pthread_mutex_unlock(&sleep_lock);
    }
    while (atomic_load(&unfinished) > 0) {
        if (!run_a_task()) {
            sched_yield();
        }
    }
    const int failed = atomic_load(&failures);
    pthread_mutex_unlock(&in_use);
    return failed;
}

/* TVM's objects start a parallel loop through this pointer, which they define weakly, as NULL. */
int (*__TVMBackendParallelLaunch)(Task, void *, int) = launch;

/* A kernel in C. `task` runs the iterations that `span` names: the first one, and how many. */
typedef struct {
    void (*task)(void *const *arguments, const int32_t *span);
    void *const *arguments;
    int32_t iterations, grain;
} Kernel;

static int run_span(int index, Group *group, void *closure)
{
    const Kernel *kernel = closure;
    const int64_t grains = (kernel->iterations + kernel->grain - 1) / kernel->grain;
    const int32_t first = (int32_t)(grains * index / group->task_count) * kernel->grain;
    const int32_t end = (int32_t)(grains * (index + 1) / group->task_count) * kernel->grain;
    if (first < end) {
        const int32_t span[] = {first, (end < kernel->iterations ? end : kernel->iterations) - first};
        kernel->task(kernel->arguments, span);
    }
    return 0;
}

void edge_tvm_share(void (*task)(void *const *, const int32_t *), void *const *arguments, int32_t count, int32_t grain)
{
    launch(run_span, &(Kernel){task, arguments, count, grain}, 0);
}
